from vocoder_tpu.configs.common import TINY, gan_config


def get_config():
    config = gan_config()
    config.update_from_flattened_dict(TINY | {"segment_length": 1024, "critic_start_step": 15})
    config.model.update(kind="sine_bank", sines=16, mel_mean=-5.0, mel_std=2.5)
    config.critics.update(periods=(2,), width=16)
    config.loss.mel = 45.0
    config.optimizer.learning_rate = 1e-2
    return config

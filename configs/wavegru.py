"""WaveGRU at 24,000 Hz, pruned to 90% sparsity."""

from typing import Any

from ml_collections import ConfigDict

from vocoder_tpu.configs.common import CENTRED_MEL, MUON, TINY, base_config, short_run, with_variant

DEFAULT_VARIANT = "24k"
FAST = (
    MUON
    | CENTRED_MEL
    | {"model.informed_init": True, "code_noise": 20.0, "prune_inputs_apart": True}
    # Each slice starts from no history, so short ones teach the model to heed the mel.
    | {"segment_length": 900}
)
VARIANTS: dict[str, dict[str, Any]] = {
    "24k": {},
    "fast": FAST
    | {
        "num_steps": 240_000,
        "prune_steps": 120_000,
        "batch_size": 512,
        "optimizer.learning_rate": 2e-3,
        "optimizer.weight_decay": 0.01,
        "optimizer.warmup_steps": 500,
        "optimizer.decay_start": 125_000,  # Once pruning has ended.
        "optimizer.decay_every": 25_000,
    },
    "demo": FAST
    | short_run(2_000, 6e-3)
    | {
        "prune_steps": 1_200,
        "optimizer.decay_start": 1_250,
        "optimizer.decay_every": 7,
        "optimizer.weight_decay": 0.02,
        "batch_size": 36,
        "model.rnn_dim": 192,
        "model.dilations": (1, 2),
    },
    "tiny": TINY
    | {"prune_steps": 15, "segment_length": 900, "model.rnn_dim": 32, "model.dilations": (1,)},
}


def get_config(variant: str = DEFAULT_VARIANT) -> ConfigDict:
    config = base_config()
    config.num_steps = 1_200_000
    config.prune_steps = 1_101_000  # The step of full sparsity. The schedule stretches with it.
    config.prune_inputs_apart = False  # The codes, the mel and the state each keep their share.
    config.code_noise = 0.0  # The most noise on the codes that it is fed while it trains.
    config.eval_every = 20_000  # Drawing whole clips is slow.
    config.finetune.eval_every = 5_000
    config.batch_size = 256
    config.segment_length = 1500  # Upsampling leaves the middle 830 samples to predict.
    config.mel.update(
        sample_rate=24_000,
        fft_size=2048,
        window_length=1200,
        hop_length=300,
        max_hz=12_000.0,
        centered=True,
    )
    config.model.update(
        {
            "kind": "wavegru",
            "rnn_dim": 512,
            "embed_dim": 32,
            "dilations": (1, 2, 4, 8, 16),
            "upsample_rates": (5, 4, 3, 5),
            "informed_init": False,
        }
    )
    config.optimizer.update(
        learning_rate=1.024e-3,
        clip_norm=1.0,
        decay_rate=0.5,
        decay_every=100_000,
        decay_start=100_000,
        min_learning_rate=1e-5,
    )
    return with_variant(config, VARIANTS, variant)

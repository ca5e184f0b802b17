"""HiFT, on CosyVoice's recipe: at 24,000 Hz as in its second release, or 22,050 as in its first."""

from typing import Any

from ml_collections import ConfigDict

from vocoder_tpu.configs.common import (
    MEL_44K,
    RESOLUTIONS_44K,
    SAMPLE,
    TINY,
    TRUNK,
    gan_config,
    with_variant,
)

DEFAULT_VARIANT = "24k"
AT_22K = {
    "segment_length": 24_576,
    "mel.sample_rate": 22_050,
    "mel.fft_size": 1024,
    "mel.window_length": 1024,
    "mel.hop_length": 256,
    "model.upsample_rates": (8, 8),
    "model.upsample_kernels": (16, 16),
    "model.source_kernels": (7, 11),
    "model.interpolated_phase": False,
}
VARIANTS: dict[str, dict[str, Any]] = {
    "24k": {},
    "22k": AT_22K,
    "44k": MEL_44K
    | {
        "segment_length": 49_152,
        "model.upsample_rates": (8, 4, 4),
        "model.upsample_kernels": (16, 8, 8),
        "critics.resolutions": RESOLUTIONS_44K,
    },
    # CosyVoice 3's: a stream waits only 100 ms.
    "causal": {"model.kind": "causal_hift", "mel.max_hz": 12_000.0},
    # Narrow and shallow, mostly on the mel and F0 losses, then against small critics.
    "demo": AT_22K
    | {
        "data": SAMPLE,
        "num_steps": 3_000,
        "critic_start_step": 2_900,
        "batch_size": 4,
        "segment_length": 8192,
        "log_every": 50,
        "eval_every": 1_000,
        "checkpoint_every": 1_000,
        "model.width": 128,
        "model.block_kernels": (3, 7),
        "model.block_dilations": ((1, 3), (1, 3)),
        "model.source_kernels": (7, 7),
        "model.source_dilations": (1,),
        "model.f0_width": 128,
        "model.f0_scale": 100.0,
        "model.mel_mean": -5.0,
        "model.mel_std": 2.5,
        "critics.width": 128,
        "optimizer.learning_rate": 2e-3,
        "optimizer.clip_norm": 0.0,
        "optimizer.b1": 0.8,
        "optimizer.b2": 0.99,
        "optimizer.warmup_steps": 50,
        "optimizer.decay_start": 1_500,
        "optimizer.decay_every": 15,
        "optimizer.decay_rate": 0.97,
        "optimizer.min_learning_rate": 1e-4,
    },
    "tiny": AT_22K
    | TINY
    | {
        "critic_start_step": 10,
        "segment_length": 1024,
        "model.width": 16,
        "model.block_kernels": (3,),
        "model.block_dilations": ((1,),),
        "model.source_kernels": (3, 3),
        "model.source_dilations": (1,),
        "model.f0_width": 8,
        "model.f0_scale": 100.0,
        "critics.periods": (3,),
        "critics.resolutions": ((128, 64, 128),),
        "critics.width": 16,
    },
}


def get_config(variant: str = DEFAULT_VARIANT) -> ConfigDict:
    config = gan_config()
    config.num_steps = 1_000_000
    config.batch_size = 32
    config.segment_length = 24_480
    config.mel.update(sample_rate=24_000, fft_size=1920, window_length=1920, hop_length=480)
    config.model.update(
        TRUNK,
        kind="hift",
        upsample_rates=(8, 5, 3),
        upsample_kernels=(16, 11, 7),
        zero_padded=True,
        source_kernels=(7, 7, 11),
        source_dilations=(1, 3, 5),
        interpolated_phase=True,
        istft_size=16,
        istft_hop=4,
        f0_width=512,
        f0_scale=1.0,
        source_scale=1.0,
    )
    config.critics.update(
        last_period_stride=1,
        resolutions=((1024, 120, 600), (2048, 240, 1200), (512, 50, 240)),
    )
    config.loss.update(mel=45.0, feature_matching=4.0, relativistic=1.0, f0=1.0)
    config.optimizer.clip_norm = 5.0
    return with_variant(config, VARIANTS, variant)

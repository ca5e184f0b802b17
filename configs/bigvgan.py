"""BigVGAN, on its authors' recipes. A variant is named after the published model."""

from typing import Any

from ml_collections import ConfigDict

from vocoder_tpu.configs.common import (
    CENTRED_MEL,
    FAST_GAN,
    TINY_TRUNK,
    TRUNK,
    gan_config,
    short_gan_run,
    with_variant,
)

MEL_22K = {"mel.sample_rate": 22_050, "mel.bands": 80, "mel.max_hz": 8000.0}  # HiFi-GAN's.
MEL_44K = {"mel.sample_rate": 44_100, "mel.bands": 128, "mel.max_hz": 22_050.0}
V1 = {
    "segment_length": 8192,
    "model.head_bias": True,
    "model.head_tanh": True,
    "critics.cqt_resolutions": (),
    "critics.resolutions": ((1024, 120, 600), (2048, 240, 1200), (512, 50, 240)),
    "loss.multiscale_mel": 0.0,
    "loss.mel": 45.0,
    "optimizer.clip_norm": 1000.0,
}
BASE = V1 | {
    "model.width": 512,
    "model.upsample_rates": (8, 8, 2, 2),
    "model.upsample_kernels": (16, 16, 4, 4),
}

DEFAULT_VARIANT = "v2_24k"
VARIANTS: dict[str, dict[str, Any]] = {
    "v2_24k": {},
    "v2_22k": MEL_22K | {"mel.max_hz": 11_025.0},
    "v2_22k_fmax8k": MEL_22K,
    "v2_44k_256x": MEL_44K,
    "v2_44k_512x": MEL_44K
    | {
        "mel.fft_size": 2048,
        "mel.window_length": 2048,
        "mel.hop_length": 512,
        "model.upsample_rates": (8, 4, 2, 2, 2, 2),
        "model.upsample_kernels": (16, 8, 4, 4, 4, 4),
    },
    "v1_24k": V1,
    "v1_22k": V1 | MEL_22K,
    "base_24k": BASE,
    "base_22k": BASE | MEL_22K,
    # Narrow, with one block a stage.
    "demo": BASE
    | MEL_22K
    | FAST_GAN
    | CENTRED_MEL
    | short_gan_run(4_000, 4e-3)
    | {
        "batch_size": 4,
        "model.width": 128,
        "model.upsample_rates": (8, 8, 4),
        "model.upsample_kernels": (16, 16, 8),
        "model.block_kernels": (7,),
        "model.block_dilations": ((1, 3, 9),),
        "model.block_depth": 1,
        "optimizer.clip_norm": 45.0,
    },
    "tiny": TINY_TRUNK
    | {
        "model.upsample_rates": (16, 16),
        "model.upsample_kernels": (32, 32),
        "model.block_depth": 1,
        "critics.cqt_resolutions": ((256, 3, 4),),
    },
}


def get_config(variant: str = DEFAULT_VARIANT) -> ConfigDict:
    config = gan_config()
    config.num_steps = 5_000_000
    config.batch_size = 32
    config.segment_length = 65_536
    config.mel.update(sample_rate=24_000, bands=100, max_hz=12_000.0)
    config.model.update(
        TRUNK | {"width": 1536},
        kind="bigvgan",
        upsample_rates=(4, 4, 2, 2, 2, 2),
        upsample_kernels=(8, 8, 4, 4, 4, 4),
        zero_padded=True,
        activation="snakebeta",  # Or "snake".
        snake_log_scale=True,
        head_bias=False,
        head_tanh=False,
    )
    config.critics.update(
        last_period_stride=1,
        torch_period_padding=True,
        bigvgan_spectrograms=True,
        cqt_resolutions=((512, 9, 24), (256, 9, 36), (256, 9, 48)),
    )
    config.loss.update(multiscale_mel=15.0, feature_matching=2.0)
    config.optimizer.update(
        learning_rate=1e-4, b1=0.8, b2=0.99, weight_decay=0.01, clip_norm=500.0, decay_rate=0.9996
    )
    config.finetune.loss.multiscale_mel = 0.0
    return with_variant(config, VARIANTS, variant)

"""A source-filter vocoder, on HiFi-GAN's mel at 22,050 Hz or BigVGAN's at 24,000 or 44,100."""

from typing import Any

from ml_collections import ConfigDict

from vocoder_tpu.configs.common import (
    MEL_44K,
    RESOLUTIONS_44K,
    TINY_GAN,
    gan_config,
    short_gan_run,
    with_variant,
)

DEFAULT_VARIANT = "22k"
VARIANTS: dict[str, dict[str, Any]] = {
    "22k": {},
    "24k": {"mel.sample_rate": 24_000, "mel.bands": 100, "mel.max_hz": 12_000.0},
    "44k": MEL_44K | {"segment_length": 32_768, "critics.resolutions": RESOLUTIONS_44K},
    "demo": short_gan_run(3_600, 4e-3)
    | {
        "batch_size": 5,
        "segment_length": 12_288,
        "model.width": 128,
        "model.block_kernels": (3, 3, 3),
    },
    "tiny": TINY_GAN
    | {
        "segment_length": 2048,
        "model.width": 16,
        "model.block_kernels": (3,),
        "model.projections": 2,
        "model.training_projections": 1,
        "critics.periods": (3,),
        "critics.resolutions": ((128, 64, 128),),
        "critics.width": 16,
        "optimizer.method": "adamw",  # It compiles sooner.
        "optimizer.warmup_steps": 0,
    },
}


def get_config(variant: str = DEFAULT_VARIANT) -> ConfigDict:
    config = gan_config()
    config.num_steps = 400_000
    config.critic_start_step = 100_000
    config.critic_warmup_steps = 2_000
    config.critic_rate_scale = 0.2
    config.batch_size = 32
    config.segment_length = 16_384
    config.teacher_forcing = True
    config.model.update(
        kind="source_filter",
        width=512,
        block_kernels=(3, 3, 3, 1, 1, 1, 1, 1),
        projections=12,  # Each adds a frame of look-ahead.
        training_projections=3,  # With more, it leans on them, and its pulses are worse.
    )
    config.critics.update(
        last_period_stride=1, resolutions=((1024, 120, 600), (2048, 240, 1200), (512, 50, 240))
    )
    config.loss.update(spectral=45.0, pitch=22.0, restoration=45.0, feature_matching=2.0)
    config.augmentation.update(max_speed=1.25, max_gain_db=6.0, blurred_share=0.3)
    config.optimizer.update(
        method="muon",
        learning_rate=1e-3,
        b2=0.98,
        weight_decay=0.01,
        clip_norm=45.0,
        warmup_steps=1_000,
        decay_rate=0.993,
    )
    config.finetune.loss.update(spectral=45.0, loud_spectral=0.0, comb=0.0)  # As it learned.
    return with_variant(config, VARIANTS, variant)

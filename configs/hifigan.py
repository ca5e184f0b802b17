"""HiFi-GAN at 22,050 Hz, on its authors' recipe."""

from typing import Any

from ml_collections import ConfigDict

from vocoder_tpu.configs.common import (
    CENTRED_MEL,
    FAST_GAN,
    FAST_SCHEDULE,
    MEL_44K,
    TINY_TRUNK,
    TRUNK,
    gan_config,
    short_gan_run,
    with_variant,
)

DEFAULT_VARIANT = "v1"
VARIANTS: dict[str, dict[str, Any]] = {
    "v1": {},
    "v2": {"model.width": 128},
    "v3": {
        "model.width": 256,
        "model.upsample_rates": (8, 8, 4),
        "model.upsample_kernels": (16, 16, 8),
        "model.block_kernels": (3, 5, 7),
        "model.block_dilations": ((1, 2), (2, 6), (3, 12)),
        "model.block_depth": 1,
    },
    "44k": MEL_44K
    | {
        "segment_length": 16_384,
        "model.upsample_rates": (8, 8, 2, 2, 2),
        "model.upsample_kernels": (16, 16, 4, 4, 4),
    },
    "fast": FAST_GAN | FAST_SCHEDULE | CENTRED_MEL,
    # Wide at its low rates and shallow, which a CPU runs best.
    "demo": FAST_GAN
    | CENTRED_MEL
    | short_gan_run(2_800, 4e-3)
    | {
        "batch_size": 4,
        "model.width": 256,
        "model.upsample_rates": (4, 4, 4, 4),
        "model.upsample_kernels": (8, 8, 8, 8),
        "model.block_kernels": (3,),
        "model.block_dilations": ((1, 3, 9),),
        "model.zero_padded": True,
        "loss.comb": 15.0,
    },
    "tiny": TINY_TRUNK
    | {
        "model.upsample_rates": (16, 16),
        "model.upsample_kernels": (32, 32),
        "critics.scales": 1,
    },
}


def get_config(variant: str = DEFAULT_VARIANT) -> ConfigDict:
    config = gan_config()
    config.num_steps = 2_500_000
    config.batch_size = 32
    config.segment_length = 8192
    config.model.update(
        TRUNK,
        kind="hifigan",
        upsample_rates=(8, 8, 2, 2),
        upsample_kernels=(16, 16, 4, 4),
        zero_padded=False,
    )
    config.critics.update(last_period_stride=3, scales=3)
    config.loss.update(mel=45.0, feature_matching=2.0)
    config.optimizer.update(b1=0.8, b2=0.99, weight_decay=0.01, decay_rate=0.999)
    # As much audio in a step, with less of it spoilt by the padding of published models.
    config.finetune.update(batch_size=8, segment_length=32_768)
    return with_variant(config, VARIANTS, variant)

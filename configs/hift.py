"""HiFT, on CosyVoice's recipe: at 24,000 Hz as in its second release, or 22,050 as in its first."""

from typing import Any

from ml_collections import ConfigDict

from vocoder_tpu.configs.common import (
    CENTRED_MEL,
    FAST_GAN,
    FAST_SCHEDULE,
    MEL_44K,
    RESOLUTIONS_44K,
    TINY_TRUNK,
    TRUNK,
    gan_config,
    short_gan_run,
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
FAST = FAST_GAN | CENTRED_MEL | {"teacher_forcing": True, "model.f0_scale": 100.0}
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
    "fast": FAST | FAST_SCHEDULE | {"model.source_scale": 10.0},
    # Wide and shallow, at low rates: a longer inverse STFT does more of the upsampling.
    "demo": AT_22K
    | FAST
    | short_gan_run(4_000, 4e-3)
    | {
        "batch_size": 4,
        "segment_length": 8192,
        "model.width": 256,
        "model.upsample_rates": (4, 4),
        "model.upsample_kernels": (8, 8),
        "model.istft_size": 64,
        "model.istft_hop": 16,
        "model.block_kernels": (3,),
        "model.block_dilations": ((1, 3),),
        "model.source_kernels": (3, 3),
        "model.source_dilations": (1,),
        "model.source_scale": 3.0,
        "model.f0_width": 64,
        "optimizer.clip_norm": 0.0,
    },
    "tiny": AT_22K
    | TINY_TRUNK
    | {
        "model.source_kernels": (3, 3),
        "model.source_dilations": (1,),
        "model.f0_width": 8,
        "model.f0_scale": 100.0,
        "critics.resolutions": ((128, 64, 128),),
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

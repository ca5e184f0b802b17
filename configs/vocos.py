"""Vocos at 24,000 Hz, on its author's recipe."""

import dataclasses
from typing import Any

from ml_collections import ConfigDict

from vocoder_tpu.audio.mel import MelSpec
from vocoder_tpu.audio.mel_formats import DEFINITIONS
from vocoder_tpu.configs.common import FAST_GAN, TINY_GAN, gan_config, short_gan_run, with_variant

DEFAULT_VARIANT = "24k"
VARIANTS: dict[str, dict[str, Any]] = {
    "24k": {},
    "24k_same": {"mel.centered": False},  # Its author's "same" padding.
    # On HiFi-GAN's mel, which most acoustic models predict.
    "22k": {f"mel.{name}": value for name, value in dataclasses.asdict(MelSpec()).items()},
    # Narrow and shallow.
    "demo": FAST_GAN
    | short_gan_run(5_000, 4e-3)
    | {
        "batch_size": 8,
        "segment_length": 12_288,
        "mel.sample_rate": 22_050,
        "mel.max_hz": 11_025.0,
        "model.width": 192,
        "model.hidden_width": 384,
        "model.depth": 4,
        "model.mel_mean": -1.0,
        "model.mel_std": 2.5,
        "loss.htk_mel": 0.0,
        "optimizer.clip_norm": 45.0,
    },
    "tiny": TINY_GAN
    | {
        "segment_length": 1024,
        "model.width": 16,
        "model.hidden_width": 32,
        "model.depth": 1,
        "critics.periods": (3,),
        "critics.band_fft_sizes": (128,),
        "critics.width": 16,
    },
}


def get_config(variant: str = DEFAULT_VARIANT) -> ConfigDict:
    config = gan_config()
    config.num_steps = 1_000_000
    config.batch_size = 16
    config.segment_length = 16_384
    config.mel.update(dataclasses.asdict(DEFINITIONS["vocos"]))
    config.model.update(kind="vocos", width=512, hidden_width=1536, depth=8)
    config.critics.update(
        last_period_stride=1,
        torch_period_padding=True,
        first_period_feature=1,
        band_fft_sizes=(2048, 1024, 512),
        # The mean over each family, and a tenth of that for the second.
        period_weight=1 / 5,
        band_weight=0.1 / 3,
    )
    config.loss.update(htk_mel=45.0, adversarial=0.0, hinge=1.0, feature_matching=1.0)
    # In place of a cosine over a million steps.
    config.optimizer.update(
        learning_rate=5e-4, b1=0.8, b2=0.9, weight_decay=0.01, decay_start=300_000, decay_rate=0.996
    )
    config.finetune.loss.htk_mel = 0.0
    return with_variant(config, VARIANTS, variant)

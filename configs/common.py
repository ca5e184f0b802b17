"""The fields that every config has."""

import dataclasses
import difflib
from collections.abc import Mapping
from importlib import resources
from typing import Any

from ml_collections import ConfigDict

from vocoder_tpu.audio.mel import MelSpec
from vocoder_tpu.base.errors import Refusal
from vocoder_tpu.models.critics.ensemble import default_critic_fields
from vocoder_tpu.tasks.losses.base import LOSSES

SAMPLE = str(resources.files("vocoder_tpu") / "sample")

# Every part of training in 20 steps.
TINY = {
    "data": SAMPLE,
    "num_steps": 20,
    "batch_size": 8,
    "log_every": 5,
    "eval_every": 10,
    "checkpoint_every": 10,
    "finetune.num_steps": 20,
    "finetune.eval_every": 10,
}
# What won our trials at equal time. docs/quality.md has them.
MUON = {"optimizer.method": "muon", "optimizer.b1": 0.9, "optimizer.b2": 0.99}
FAST_GAN = MUON | {
    "loss.mel": 0.0,
    "loss.spectral": 45.0,
    "loss.comb": 22.5,
    "augmentation.max_speed": 1.25,
    "augmentation.max_gain_db": 6.0,
}
CENTRED_MEL = {"model.mel_mean": -5.0, "model.mel_std": 2.5}
# A full GAN recipe with those parts. It has not been run to its end.
FAST_SCHEDULE = {
    "num_steps": 400_000,
    "critic_start_step": 30_000,
    "critic_warmup_steps": 2_000,
    "critic_rate_scale": 0.2,
    "optimizer.learning_rate": 1e-3,
    "optimizer.weight_decay": 0.01,
    "optimizer.warmup_steps": 500,
    "optimizer.decay_rate": 0.993,
    "optimizer.average_decay": 0.999,
}
MEL_44K = {
    "mel.sample_rate": 44_100,
    "mel.fft_size": 2048,
    "mel.window_length": 2048,
    "mel.hop_length": 512,
    "mel.bands": 128,
    "mel.max_hz": 22_050.0,
}
RESOLUTIONS_44K = ((2048, 240, 1200), (4096, 480, 2400), (1024, 100, 480))
TINY_GAN = TINY | {
    "critic_start_step": 10,
    "finetune.critic_start_step": 10,
    "finetune.critic_warmup_steps": 5,
}
# The upsampling stages and residual blocks that HiFi-GAN and HiFT share.
TRUNK = {
    "width": 512,
    "block_kernels": (3, 7, 11),
    "block_dilations": ((1, 3, 5), (1, 3, 5), (1, 3, 5)),
    "block_depth": 2,
}
TINY_TRUNK = TINY_GAN | {
    "segment_length": 1024,
    "model.width": 16,
    "model.block_kernels": (3,),
    "model.block_dilations": ((1,),),
    "critics.periods": (3,),
    "critics.width": 16,
}


def short_run(steps: int, learning_rate: float) -> dict[str, Any]:
    """A run of minutes. Its rate holds for the first half, and then falls twentyfold."""
    return {
        "data": SAMPLE,
        "num_steps": steps,
        "log_every": 100,
        "eval_every": steps // 4,
        "checkpoint_every": steps // 4,
        "optimizer.learning_rate": learning_rate,
        "optimizer.warmup_steps": 50,
        "optimizer.decay_start": steps // 2,
        "optimizer.decay_every": steps // 200,
        "optimizer.decay_rate": 0.97,
        "optimizer.min_learning_rate": 1e-4,
        "finetune.num_steps": steps // 4,
        "finetune.eval_every": steps // 16,
    }


def short_gan_run(steps: int, learning_rate: float) -> dict[str, Any]:
    """It ends as its small critics would start. A larger `num_steps` goes on against them."""
    return short_run(steps, learning_rate) | {
        "critic_start_step": steps,
        "critics.width": 128,
        "finetune.critic_start_step": steps // 4,
    }


def base_config() -> ConfigDict:
    config = ConfigDict()
    config.data = "tfds:ljspeech"
    config.num_steps = 1_000_000
    config.seed = 0
    config.log_every = 100
    config.eval_every = 5_000
    config.checkpoint_minutes = 10.0
    config.checkpoint_every = 0  # In steps. Above 0, it replaces checkpoint_minutes.
    config.keep_checkpoints = 3  # The latest. The best is kept as well.
    config.dtype = "auto"  # Of the arithmetic: bfloat16 on accelerators, float32 on a CPU.
    config.parameter_shards = 1  # How many devices share one copy of parameters and moments.
    config.mel = dataclasses.asdict(MelSpec())  # HiFi-GAN's. docs/mels.md explains each field.
    config.model = {"mel_mean": 0.0, "mel_std": 1.0}  # The input is (mel - mean) / std.
    config.optimizer = {
        "method": "adamw",  # Or "muon", for the vocoder's kernels.
        "learning_rate": 2e-4,
        "b1": 0.9,
        "b2": 0.999,
        "weight_decay": 0.0,
        "clip_norm": 0.0,  # 0 is none.
        "warmup_steps": 0,
        # After decay_start, the rate is multiplied by decay_rate every decay_every steps.
        "decay_rate": 1.0,
        "decay_every": 1_000,
        "decay_start": 0,
        "min_learning_rate": 0.0,
        "average_decay": 0.0,  # Above 0, inference uses a moving average (EMA) of the weights.
        "relative_steps": False,  # Each array moves in proportion to its own size.
    }
    # Not applied to an acoustic model's mels, which could not be made anew.
    config.augmentation = {
        "max_speed": 1.0,  # Slices are played up to this many times faster, or slower.
        "max_gain_db": 0.0,
        "blurred_share": 0.0,  # Of the mels, smoothed as an acoustic model's are.
    }
    # With --init_from, these replace the fields of the same name, unless the user sets those.
    config.finetune = {
        "num_steps": 10_000,
        "eval_every": 1_000,
        "checkpoint_minutes": 1.0,  # Only a saved step can be the best.
        "optimizer": {"learning_rate": 1e-4, "warmup_steps": 100},
    }
    return with_replaceable_fields(config)


def gan_config() -> ConfigDict:
    config = base_config()
    config.critic_start_step = 0  # Before it, only the reconstruction losses train.
    # Steps in which the critics train before the adversarial losses apply to the generator.
    config.critic_warmup_steps = 0
    config.critic_rate_scale = 1.0  # Their learning rate, as a multiple of the generator's.
    config.teacher_forcing = False  # While training, a source follows the recording's pitch.
    # Every critic (discriminator) and every loss has its fields here, so any recipe can use it.
    config.critics = default_critic_fields() | {"periods": (2, 3, 5, 7, 11)}
    config.loss = dict.fromkeys(LOSSES.all(), 0.0) | {"adversarial": 1.0}
    config.finetune.update(
        # New critics know nothing at first, and must not wreck a good generator.
        critic_start_step=1_000,
        critic_warmup_steps=1_000,
        critic_rate_scale=1.0,
        # A trained generator's errors are as small as bfloat16's, which then swamp its gradient.
        dtype="float32",
        loss={"mel": 0.0, "spectral": 0.0, "loud_spectral": 45.0, "comb": 17.0},
    )
    config.finetune.optimizer.update(
        method="muon",
        relative_steps=True,
        learning_rate=3e-4,
        b1=0.8,
        warmup_steps=10,
        average_decay=0.999,
    )
    return with_replaceable_fields(config)


def with_replaceable_fields(config: ConfigDict) -> ConfigDict:
    """Moves the values that `finetune` may replace to `from_scratch`, and refers to them there.

    Fine-tuning changes only that section. Assigning to a field cuts its reference, so whatever
    the user sets afterwards stays, even if it is the value that the recipe had.
    """

    def refer(section: ConfigDict, tuned: ConfigDict) -> ConfigDict:
        values = ConfigDict()
        for name, value in tuned.items():
            if isinstance(value, ConfigDict):
                values[name] = refer(section[name], value)
            else:
                values[name] = section[name]
                section[name] = values.get_oneway_ref(name)
        return values

    with config.unlocked():
        config.from_scratch = refer(config, config.finetune)
    return config


def with_variant(
    config: ConfigDict, variants: Mapping[str, dict[str, Any]], variant: str
) -> ConfigDict:
    """Applies a variant's changes, and locks the config so that a mistyped field is an error."""
    if variant not in variants:
        nearest = difflib.get_close_matches(variant, variants, 1, 0)[0]
        raise Refusal(
            f"There is no variant {variant!r}. The nearest is {nearest}, of {', '.join(variants)}."
        )
    config.lock()
    config.update_from_flattened_dict(variants[variant])
    return with_replaceable_fields(config).lock()

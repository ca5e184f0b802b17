"""From a config to the typed values that the rest of the package takes."""

import copy
from collections.abc import Collection

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from ml_collections import ConfigDict

from vocoder_tpu.base.errors import require, tell
from vocoder_tpu.cli.config import flatten
from vocoder_tpu.convert.opening import open_model
from vocoder_tpu.models.description import with_tuples
from vocoder_tpu.tasks.recipe import task_from
from vocoder_tpu.tasks.state import State
from vocoder_tpu.tasks.task import Task


def compute_dtype(name: str) -> DTypeLike:
    choices = ("auto", "float32", "bfloat16")
    require(name in choices, f"dtype is {name!r}, but it must be one of {', '.join(choices)}.")
    exact = name == "float32" or (name == "auto" and jax.default_backend() == "cpu")
    return jnp.float32 if exact else jnp.bfloat16


def build_task(config: ConfigDict, dtype: DTypeLike) -> Task:
    return task_from(config.to_dict(), dtype)


def for_fine_tuning(
    config: ConfigDict, path: str, overridden: Collection[str]
) -> tuple[ConfigDict, State]:
    """A copy of `config` with the stored architecture and mel and its own `finetune` settings.

    The stored weights come with it.
    """
    config = copy.deepcopy(config)
    description, state = open_model(path, more_items=("critics",))
    kind = description["model"]["kind"]
    require(kind == config.model.kind, f"{path} is a {kind} model. Use --config={kind}.")
    for section in ("model", "mel", "critics"):
        for name, value in with_tuples(description.get(section, {})).items():
            require(
                f"{section}.{name}" not in overridden or config[section][name] == value,
                f"{section}.{name} is {value} in {path}, and --init_from keeps it. Leave it unset.",
            )
            with config[section].unlocked():  # A config need not spell out every field.
                config[section][name] = value
    if "segment_length" not in overridden:
        hop = config.mel.hop_length
        config.segment_length = max(round(config.segment_length / hop), 1) * hop
    settings = flatten(config.finetune)
    config.update_from_flattened_dict({k: v for k, v in settings.items() if k not in overridden})
    tell(
        f"Fine-tuning at a learning rate of {config.optimizer.learning_rate:g}, on segments of "
        f"{config.segment_length} samples."
    )
    return config, state

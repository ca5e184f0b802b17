"""From a config to the typed values that the rest of the package takes."""

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from ml_collections import ConfigDict

from vocoder_tpu.base.errors import require
from vocoder_tpu.tasks.recipe import task_from
from vocoder_tpu.tasks.task import Task


def compute_dtype(name: str) -> DTypeLike:
    choices = ("auto", "float32", "bfloat16")
    require(name in choices, f"dtype is {name!r}, but it must be one of {', '.join(choices)}.")
    exact = name == "float32" or (name == "auto" and jax.default_backend() == "cpu")
    return jnp.float32 if exact else jnp.bfloat16


def build_task(config: ConfigDict, dtype: DTypeLike) -> Task:
    return task_from(config.to_dict(), dtype)

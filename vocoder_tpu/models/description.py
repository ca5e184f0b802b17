"""A model as the JSON that configs, workdirs and model folders hold, and back.

A description may lack fields that were added after it was saved. They take their defaults, so a
new field's default must be the behaviour that came before it.
"""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax.typing import DTypeLike

from vocoder_tpu.audio.mel import MelSpec
from vocoder_tpu.models.base import MODELS, VocoderModel


def describe_model(model: VocoderModel) -> dict[str, Any]:
    """The `model` and `mel` sections of a config or of a model folder."""
    unsaved = ("mel_spec", "dtype", "parent", "name")
    architecture = {
        field.name: getattr(model, field.name)
        for field in dataclasses.fields(model)
        if field.name not in unsaved
    }
    kind = MODELS.name_of(type(model))
    return {"model": {"kind": kind, **architecture}, "mel": dataclasses.asdict(model.mel_spec)}


def build_model(description: dict[str, Any], dtype: DTypeLike = jnp.float32) -> VocoderModel:
    architecture, mel = with_tuples(description["model"]), with_tuples(description["mel"])
    return MODELS[architecture.pop("kind")](mel_spec=MelSpec(**mel), dtype=dtype, **architecture)


def with_tuples(value: Any) -> Any:
    """Turns JSON's lists back into tuples, which a module can hash."""
    if isinstance(value, dict):
        return {name: with_tuples(item) for name, item in value.items()}
    return tuple(map(with_tuples, value)) if isinstance(value, list | tuple) else value

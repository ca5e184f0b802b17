"""All the critics of a recipe as one network, made from a config's `critics` section."""

import dataclasses
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from vocoder_tpu.base.errors import require
from vocoder_tpu.models.critics.base import CRITICS, CriticFamily, Features


class Critics(nn.Module):
    families: tuple[CriticFamily, ...]
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, audio: jax.Array) -> list[Features]:
        """Takes (batch, samples) in float32."""
        return [output for family in self.families for output in family.judge(audio, self.dtype)]


def default_critic_fields() -> dict[str, Any]:
    """Every family's fields, at the values that give no critics."""
    return {
        field.name: field.default
        for family in CRITICS.all().values()
        for field in dataclasses.fields(family)
    }


def build_critics(fields: dict[str, Any], dtype: DTypeLike = jnp.float32) -> Critics:
    unknown = fields.keys() - default_critic_fields().keys()
    require(not unknown, f"No critic has the field critics.{', '.join(sorted(unknown))}.")
    families = tuple(
        family(**{f.name: fields[f.name] for f in dataclasses.fields(family) if f.name in fields})
        for family in CRITICS.all().values()
    )
    require(
        any(families),
        "critics has no periods, scales or resolutions. To train without critics, set "
        "critic_start_step to num_steps.",
    )
    return Critics(families, dtype)


def describe_critics(critics: Critics) -> dict[str, Any]:
    """The inverse of `build_critics`."""
    given = {name: value for family in critics.families for name, value in vars(family).items()}
    return default_critic_fields() | given

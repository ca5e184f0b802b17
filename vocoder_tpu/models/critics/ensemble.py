"""All the critics of a recipe as one network, made from a config's `critics` section."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from vocoder_tpu.audio.mel import MelSpec
from vocoder_tpu.base.errors import require
from vocoder_tpu.models.critics.base import CRITICS, CriticFamily, Features


class Critics(nn.Module):
    families: tuple[CriticFamily, ...]
    dtype: DTypeLike
    sample_rate: int

    @nn.compact
    def __call__(self, audio: jax.Array) -> list[Features]:
        """Takes (batch, samples) in float32."""
        outputs = (family.judge(audio, self.sample_rate, self.dtype) for family in self.families)
        return [features for family in outputs for features in family]

    @nn.nowrap
    def weighted(self, loss: Callable[..., jax.Array], *sides: Sequence[Any]) -> jax.Array:
        """A `loss` that sums over the critics, with each one's term weighed as its family is.

        Each of `sides` has an item for each critic. Those of equal weight go to `loss` together.
        """
        weights = [family.weight for family in self.families for _ in range(len(family))]

        def term(weight: float) -> jax.Array:
            chosen = ([x for x, w in zip(side, weights) if w == weight] for side in sides)
            return weight * loss(*chosen)

        return sum(map(term, sorted(set(weights))), jnp.float32(0))


def default_critic_fields() -> dict[str, Any]:
    """Every family's fields, at the values that give no critics."""
    return {
        field.name: field.default
        for family in CRITICS.all().values()
        for field in dataclasses.fields(family)
    }


def build_critics(
    fields: dict[str, Any], dtype: DTypeLike = jnp.float32, sample_rate: int = MelSpec.sample_rate
) -> Critics:
    unknown = fields.keys() - default_critic_fields().keys()
    require(not unknown, f"No critic has the field critics.{', '.join(sorted(unknown))}.")
    families = tuple(
        family(**{f.name: fields[f.name] for f in dataclasses.fields(family) if f.name in fields})
        for family in CRITICS.all().values()
    )
    require(
        any(families),
        "critics has no periods, scales or resolutions, nor any other critic. To train without "
        "critics, set critic_start_step to num_steps.",
    )
    for family in families:
        family.check_rate(sample_rate)
    return Critics(families, dtype, sample_rate)


def describe_critics(critics: Critics) -> dict[str, Any]:
    """The inverse of `build_critics`."""
    given = {name: value for family in critics.families for name, value in vars(family).items()}
    return default_critic_fields() | given

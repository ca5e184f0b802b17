"""The two kinds of loss. A recipe names them, with their weights, in its `loss` section."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from vocoder_tpu.audio.mel import MelSpec
from vocoder_tpu.base.registry import Registry
from vocoder_tpu.datasets.batch import Batch
from vocoder_tpu.models.critics.base import Features
from vocoder_tpu.models.gan_model import Generated

Scores = list[jax.Array]  # One array for each critic.


class ReconstructionLoss(NamedTuple):
    """Compares what the generator made with the recording, and needs no critic."""

    # Returns (batch,). It runs on each device's share of the batch.
    per_example: Callable[[Generated, Batch, MelSpec], jax.Array]
    needs_f0: bool = False


class AdversarialLoss(NamedTuple):
    """Each function takes the critics' outputs on the real audio, then on the generated."""

    of_generator: Callable[[list[Features], list[Features]], jax.Array]
    of_critics: Callable[[Scores, Scores], jax.Array] | None = None


LOSSES: Registry[ReconstructionLoss | AdversarialLoss] = Registry(
    "loss", "vocoder_tpu.tasks.losses"
)


def scores_of(outputs: list[Features]) -> Scores:
    return [features[-1].astype(jnp.float32) for features in outputs]


def total(terms: list[jax.Array]) -> jax.Array:
    return jnp.sum(jnp.stack(terms))


def l1(x: jax.Array, y: jax.Array) -> jax.Array:
    """The mean absolute difference of each example."""
    difference = x.astype(jnp.float32) - y.astype(jnp.float32)
    # `abs` has slope 1 at zero, which would push features that already match.
    distance = difference * jax.lax.stop_gradient(jnp.sign(difference))
    return jnp.mean(distance, axis=range(1, distance.ndim))

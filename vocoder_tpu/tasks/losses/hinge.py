"""The hinge loss (Lim and Ye, 2017), summed over critics, as Vocos has it."""

import jax
import jax.numpy as jnp

from vocoder_tpu.models.critics.base import Features
from vocoder_tpu.tasks.losses.base import LOSSES, AdversarialLoss, Scores, scores_of, total


def shortfall(scores: jax.Array) -> jax.Array:
    """mean max(1 - scores, 0)."""
    return jnp.mean(jax.nn.relu(1 - scores))


def critic_loss(real: Scores, fake: Scores) -> jax.Array:
    return total([shortfall(r) + shortfall(-f) for r, f in zip(real, fake)])


def generator_loss(real: list[Features], fake: list[Features]) -> jax.Array:
    return total([shortfall(scores) for scores in scores_of(fake)])


LOSSES.register("hinge")(AdversarialLoss(generator_loss, critic_loss))

"""The least-squares GAN (Mao et al., 2017), summed over critics."""

import jax
import jax.numpy as jnp

from vocoder_tpu.models.critics.base import Features
from vocoder_tpu.tasks.losses.base import LOSSES, AdversarialLoss, Scores, scores_of, total


def critic_loss(real: Scores, fake: Scores) -> jax.Array:
    """mean (1 - real)^2 + mean fake^2."""
    return total([jnp.mean((1 - r) ** 2) + jnp.mean(f**2) for r, f in zip(real, fake)])


def generator_loss(real: list[Features], fake: list[Features]) -> jax.Array:
    """mean (1 - fake)^2."""
    return total([jnp.mean((1 - scores) ** 2) for scores in scores_of(fake)])


LOSSES.register("adversarial")(AdversarialLoss(generator_loss, critic_loss))

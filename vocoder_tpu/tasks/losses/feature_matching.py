"""Feature matching (Kumar et al., 2019)."""

import jax

from vocoder_tpu.models.critics.base import Features
from vocoder_tpu.tasks.losses.base import LOSSES, AdversarialLoss, l1, total


def feature_matching_loss(real: list[Features], fake: list[Features]) -> jax.Array:
    """The sum, over every layer of every critic, of mean |real - fake|."""
    return total([l1(r, f).mean() for r, f in zip(jax.tree.leaves(real), jax.tree.leaves(fake))])


LOSSES.register("feature_matching")(AdversarialLoss(feature_matching_loss))

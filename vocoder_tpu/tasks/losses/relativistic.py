"""The truncated pointwise relativistic loss of HiFTNet (Li et al., 2023)."""

import jax
import jax.numpy as jnp

from vocoder_tpu.models.critics.base import Features
from vocoder_tpu.tasks.losses.base import LOSSES, AdversarialLoss, Scores, scores_of, total

RELATIVISTIC_CAP = 0.04


def relativistic_loss(favoured: Scores, other: Scores) -> jax.Array:
    """With d = favoured - other and m its median: the mean of (d - m)^2 where d < m.

    Each critic's term is capped at 0.04, and the terms are summed.
    """
    # XLA may compute a value twice, with different rounding. The barrier asks it not to.
    gaps = jax.lax.optimization_barrier([a - b for a, b in zip(favoured, other)])
    terms = []
    for gap, median in zip(gaps, lower_medians(jax.lax.stop_gradient(gaps))):
        # A straight-through gradient for the median: zero, with the slope of the median's score.
        moved = mean_where(gap - jax.lax.stop_gradient(gap), gap == median)
        mean = mean_where((gap - median - moved) ** 2, gap < median)
        terms.append(jnp.minimum(mean, RELATIVISTIC_CAP))
    return total(terms)


def mean_where(values: jax.Array, chosen: jax.Array) -> jax.Array:
    """0 if none is chosen."""
    return jnp.sum(values, where=chosen) / jnp.maximum(jnp.sum(chosen), 1)


def lower_medians(arrays: list[jax.Array]) -> jax.Array:
    """The exact median of each array, the lower of two middle values.

    It is found bit by bit, by counting, so devices exchange only counts. A sort would gather
    every score onto every device.
    """

    def flip(bits: jax.Array) -> jax.Array:
        """Between the bits of a float and an integer of the same order. Its own inverse."""
        return bits ^ ((bits >> 31) & 0x7FFFFFFF)

    orders = [flip(jax.lax.bitcast_convert_type(array, jnp.int32)) for array in arrays]
    ranks = jnp.array([(array.size - 1) // 2 for array in arrays])

    def try_bit(index: jax.Array, found: jax.Array) -> jax.Array:
        trial = found + (jnp.int32(1) << (31 - index))
        smaller = jnp.stack([jnp.sum(order < trial[i]) for i, order in enumerate(orders)])
        return jnp.where(smaller <= ranks, trial, found)

    lowest = jnp.full(len(arrays), jnp.iinfo(jnp.int32).min)
    return jax.lax.bitcast_convert_type(
        flip(jax.lax.fori_loop(0, 32, try_bit, lowest)), jnp.float32
    )


def generator_loss(real: list[Features], fake: list[Features]) -> jax.Array:
    return relativistic_loss(scores_of(fake), scores_of(real))


LOSSES.register("relativistic")(AdversarialLoss(generator_loss, relativistic_loss))

"""Gradual magnitude pruning in 4x4 blocks (after Zhu and Gupta, 2017)."""

import jax
import jax.numpy as jnp

BLOCK = 4
PUBLISHED_STEPS = 1_101_000
# The start, length and added sparsity of each cubic ramp of the published schedule.
RAMPS = ((1_000, 300_000, 0.5), *((401_000 + 200_000 * i, 100_000, 0.1) for i in range(4)))


def target_sparsity(step: jax.Array, prune_steps: int) -> jax.Array:
    """The published schedule, stretched to reach 90% at `prune_steps`."""
    stretched = step / prune_steps * PUBLISHED_STEPS
    start, length, rise = jnp.array(RAMPS).T
    return jnp.sum(rise * (1 - jnp.clip(1 - (stretched - start) / length, 0, 1) ** 3))


def is_renewal(step: jax.Array, prune_steps: int) -> jax.Array:
    """Every 500 steps, or a hundred times over a schedule too short for that, and at its end."""
    every = max(min(500, prune_steps // 100), 1)
    return (step % every == 0) | (step == prune_steps)


def block_magnitudes(kernel: jax.Array) -> jax.Array:
    padded = jnp.pad(jnp.abs(kernel), [(0, -size % BLOCK) for size in kernel.shape])
    return padded.reshape(-1, BLOCK, padded.shape[1] // BLOCK, BLOCK).sum((1, 3))


def renew_mask(
    mask: jax.Array, kernel: jax.Array, sparsity: jax.Array, splits: tuple[int, ...] = ()
) -> jax.Array:
    """One bool for each block, true if it is kept. A pruned block never returns.

    The rows between `splits` compete only among themselves.
    """
    magnitudes = jnp.where(mask, block_magnitudes(kernel), 0)
    parts = jnp.split(magnitudes, sorted({row // BLOCK for row in splits} - {0}))
    return mask & jnp.concatenate([part >= jnp.quantile(part, sparsity) for part in parts])


def apply_mask(mask: jax.Array, kernel: jax.Array) -> jax.Array:
    kept = mask.repeat(BLOCK, 0).repeat(BLOCK, 1)[: kernel.shape[0], : kernel.shape[1]]
    return jnp.where(kept, kernel, 0)

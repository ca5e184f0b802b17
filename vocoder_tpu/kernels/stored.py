"""Making XLA's CPU backend store an array, where it would compute it again for each use.

Along a stack of residual blocks, that repeats every earlier block's sum in every later one.
"""

import jax
import jax.numpy as jnp

from vocoder_tpu.kernels.target import current_target


def stored(x: jax.Array) -> jax.Array:
    """`x`, unless its first value is NaN, which then spreads."""
    if current_target() != "cpu":
        return x
    # It fuses through an `optimization_barrier`, but not through a branch.
    return jax.lax.cond(jnp.isnan(x[(0,) * x.ndim]), lambda x: x * jnp.nan, lambda x: x, x)

"""The cheap operations on either side of a convolution, which a backend may fuse into it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from vocoder_tpu.base.arrays import crop

Interval = tuple[jax.Array, jax.Array]  # Each example's start and stop, as (batch, 1) positions.


def zero_outside(x: jax.Array, interval: Interval | None) -> jax.Array:
    """Masks (batch, positions, ...)."""
    if interval is None:
        return x
    positions = jax.lax.iota(int, x.shape[1])  # ONNX's converter has no `arange` of a free size.
    inside = (positions >= interval[0]) & (positions < interval[1])
    return jnp.where(inside.reshape(inside.shape + (1,) * (x.ndim - 2)), x, 0)


class FusedOps(NamedTuple):
    slope: float = 1.0  # Of a leaky ReLU on the input.
    inside: Interval | None = None  # The input counts as zero elsewhere.
    bias: jax.Array | None = None
    skip: jax.Array | None = None  # Its middle is added to the output.

    def before(self, x: jax.Array) -> jax.Array:
        x = x if self.slope == 1 else jnp.where(x >= 0, x, self.slope * x)
        return zero_outside(x, self.inside)

    def after(self, y: jax.Array) -> jax.Array:
        # Added in float32, so that the bias's gradient is summed in float32 too.
        y = y if self.bias is None else (y + self.bias).astype(y.dtype)
        return y if self.skip is None else crop(self.skip, y.shape[1]) + y


NO_FUSED_OPS = FusedOps()

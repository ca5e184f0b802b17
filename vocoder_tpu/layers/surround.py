"""The cheap steps on either side of a convolution, which a backend may do in the same pass."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from vocoder_tpu.layers.edges import Edges, crop

LEAK = 0.1


def leaky_relu(x: jax.Array, slope: float = LEAK) -> jax.Array:
    return jnp.where(x >= 0, x, slope * x)


class Surround(NamedTuple):
    slope: float = 1.0  # Of a leaky ReLU on the input.
    edges: Edges | None = None  # Masks the input.
    bias: jax.Array | None = None
    skip: jax.Array | None = None  # Its middle is added to the output.

    def before(self, x: jax.Array) -> jax.Array:
        x = x if self.slope == 1 else leaky_relu(x, self.slope)
        return self.edges.mask(x) if self.edges else x

    def after(self, y: jax.Array) -> jax.Array:
        y = y if self.bias is None else y + self.bias.astype(y.dtype)
        return y if self.skip is None else crop(self.skip, y.shape[1]) + y


BARE = Surround()

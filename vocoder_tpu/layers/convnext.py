"""The ConvNeXt block (Liu et al., 2022), over frames."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from vocoder_tpu.base.arrays import crop
from vocoder_tpu.kernels.stored import stored
from vocoder_tpu.layers.dense import Dense
from vocoder_tpu.layers.edges import Edges
from vocoder_tpu.layers.streaming import resumed


def shifted(x: jax.Array, taps: int) -> list[jax.Array]:
    """What each tap of an unpadded convolution sees of (batch, positions, ...)."""
    return [x[:, tap : x.shape[1] - taps + 1 + tap] for tap in range(taps)]


def depthwise(block: nn.Module, x: jax.Array, taps: int) -> jax.Array:
    """An unpadded convolution of each channel on its own, whose weights belong to `block`."""
    start = nn.initializers.normal(0.6 * taps**-0.5)
    weights = block.param("depthwise", start, (taps, x.shape[-1]))
    # As a sum of shifted copies, which every backend fuses into one pass.
    first, *rest = (piece * weights[tap] for tap, piece in enumerate(shifted(x, taps)))
    return sum(rest, first)


class ConvNextBlock(nn.Module):
    """A depthwise convolution, then a two-layer perceptron on each frame, added to the input."""

    taps: int
    expansion: int
    branch_scale: float
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        width = x.shape[-1]
        y = depthwise(self, x, self.taps)
        y = Dense(self.expansion * width, self.dtype, name="expand")(nn.LayerNorm(name="norm")(y))
        y = Dense(width, self.dtype, name="contract")(nn.gelu(y))
        return crop(x, y.shape[1]) + self.branch_scale * y


class ScaledConvNextBlock(nn.Module):
    """The paper's own form, with a bias, the exact GELU, and a learned scale on each channel."""

    taps: int
    hidden_width: int
    first_scale: float
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: jax.Array, edges: Edges) -> jax.Array:
        width = x.shape[-1]
        bias = self.param("bias", nn.initializers.zeros, (width,))
        scale = self.param("scale", nn.initializers.constant(self.first_scale), (width,))

        def outputs_from(first: int) -> jax.Array:
            y = depthwise(self, edges.padded(x, self.taps // 2)[:, first:], self.taps)
            y = nn.LayerNorm(name="norm")(y + bias)
            y = Dense(self.hidden_width, self.dtype, name="expand")(y)
            y = y * (0.5 + 0.5 * jax.lax.erf(y * 0.5**0.5))
            y = Dense(width, self.dtype, name="contract")(y)
            return stored(crop(x[:, first:], y.shape[1]) + scale * y)

        return resumed(self, edges.advance, 2 * width * self.hidden_width, outputs_from)

"""The ConvNeXt block (Liu et al., 2022), over frames and without padding."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from vocoder_tpu.base.arrays import crop
from vocoder_tpu.layers.dense import Dense


def shifted(x: jax.Array, taps: int) -> list[jax.Array]:
    """What each tap of an unpadded convolution sees of (batch, positions, ...)."""
    return [x[:, tap : x.shape[1] - taps + 1 + tap] for tap in range(taps)]


class ConvNextBlock(nn.Module):
    """A depthwise convolution, then a two-layer perceptron on each frame, added to the input."""

    taps: int
    expansion: int
    branch_scale: float
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        width = x.shape[-1]
        start = nn.initializers.normal(0.6 * self.taps**-0.5)
        weights = self.param("depthwise", start, (self.taps, width))
        # As a sum of shifted copies, which every backend fuses into one pass.
        y = sum(piece * weights[tap] for tap, piece in enumerate(shifted(x, self.taps)))
        y = Dense(self.expansion * width, self.dtype, name="expand")(nn.LayerNorm(name="norm")(y))
        y = Dense(width, self.dtype, name="contract")(nn.gelu(y))
        return crop(x, y.shape[1]) + self.branch_scale * y

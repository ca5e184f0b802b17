"""How a kernel moves along one axis, and the ways that the fast forms cut that axis up."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from vocoder_tpu.base.arrays import ceil_div


class Sweep(NamedTuple):
    """Along the axis before the channels. Either the stride or the dilation is 1."""

    length: int  # Of the input, before padding.
    taps: int
    stride: int
    dilation: int
    padding: tuple[int, int]

    @property
    def outputs(self) -> int:
        span = (self.taps - 1) * self.dilation + 1
        return (self.length + sum(self.padding) - span) // self.stride + 1

    def runs(self, size: int) -> int:
        """How many runs of `size` outputs cover each phase of the dilation."""
        return ceil_div(self.outputs, size * self.dilation)

    def split(self, x: jax.Array, size: int, spare: int) -> jax.Array:
        """(..., length, channels) -> (..., runs + spare, size * stride, dilation, channels).

        A dilated convolution is a plain one on each phase, so the phases get an axis.
        """
        shape = (self.runs(size) + spare, size * self.stride, self.dilation)
        before = self.padding[0]
        after = shape[0] * shape[1] * shape[2] - self.length - before
        widths = [(0, 0, 0)] * (x.ndim - 2) + [(before, after, 0), (0, 0, 0)]
        padded = jax.lax.pad(x, jnp.zeros((), x.dtype), widths)
        return padded.reshape(*x.shape[:-2], *shape, x.shape[-1])

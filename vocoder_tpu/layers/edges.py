"""What a stack of convolutions sees beyond the frames that it is asked for.

On a whole clip, a zero-padded model pads each layer. Otherwise the input carries extra frames of
context and no layer pads, so every activation stays centred on the same instant. If that window
runs over an end of the clip, masking each layer's input there gives exactly what padding would.
One compiled program thus serves every part of every clip.
"""

import dataclasses
from typing import Literal, Self

import jax
import jax.numpy as jnp

from vocoder_tpu.base.arrays import crop
from vocoder_tpu.kernels.fused import Interval, zero_outside
from vocoder_tpu.layers.streaming import Advance


@dataclasses.dataclass(frozen=True)
class Edges:
    """The layout of one resolution. Positions count from the start of the wanted output."""

    length: int  # Of the wanted output.
    padding: Literal["SAME", "VALID"]
    clip: Interval | None = None  # Without it, nothing is masked.
    reflects: bool = False  # A convolution sees the clip's reflection beyond it, in place of zeros.
    advance: Advance | None = None  # Only in a stream.

    def upsampled(self, rate: int, extra: int = 0) -> Self:
        clip = self.clip and (self.clip[0] * rate, self.clip[1] * rate + extra)
        length, advance = self.length * rate + extra, self.advance and self.advance.upsampled(rate)
        return dataclasses.replace(self, length=length, clip=clip, advance=advance)

    def with_longer_clip(self, extra: int) -> Self:
        return dataclasses.replace(self, clip=self.clip and (self.clip[0], self.clip[1] + extra))

    def origin(self, x: jax.Array) -> int:
        return (x.shape[1] - self.length) // 2

    def positions(self, x: jax.Array) -> jax.Array:
        return jax.lax.iota(int, x.shape[1]) - self.origin(x)

    def narrow(self, x: jax.Array, margin: int) -> jax.Array:
        """Drops the context beyond `margin` positions."""
        return x if self.padding == "SAME" else crop(x, self.length + 2 * margin)

    def inside(self, x: jax.Array) -> Interval | None:
        """Where the clip starts and stops in `x`."""
        return self.clip and (self.clip[0] + self.origin(x), self.clip[1] + self.origin(x))

    def mask(self, x: jax.Array) -> jax.Array:
        """Zeroes what lies outside the clip."""
        return zero_outside(x, self.inside(x))

    def padded(self, x: jax.Array, amount: int) -> jax.Array:
        """(batch, positions, channels), ready for an unpadded layer of radius `amount`."""
        if self.padding == "SAME":
            return jnp.pad(x, [(0, 0), (amount, amount), (0, 0)])
        return self.mirror(x) if self.reflects else self.mask(x)

    def mirror(self, x: jax.Array) -> jax.Array:
        """Fills what lies outside the clip with its reflection."""
        if self.clip is None:
            return x
        first, last = self.clip[0], self.clip[1] - 1
        positions = self.positions(x)
        source = last - jnp.abs(last - first - jnp.abs(positions - first))
        index = jnp.clip(source + self.origin(x), 0, x.shape[1] - 1)
        return jnp.take_along_axis(x, index.reshape(index.shape + (1,) * (x.ndim - 2)), axis=1)

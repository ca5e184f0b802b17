"""Convolution layers. They start with their norm's parameters, and run on folded ones."""

import math
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from vocoder_tpu.base.arrays import ceil_div
from vocoder_tpu.kernels.convolve import convolve
from vocoder_tpu.kernels.fused import FusedOps
from vocoder_tpu.kernels.plain import Padding
from vocoder_tpu.layers.edges import Edges
from vocoder_tpu.layers.norms import kernel_norm
from vocoder_tpu.layers.streaming import resumed

Norm = Literal["weight", "spectral"] | None


def declare_kernel(
    layer: nn.Module, shape: tuple[int, ...], norm: Norm, gain_axis: int = -1
) -> jax.Array:
    """Returns the layer's kernel, which starts as PyTorch's does: uniform within fan_in ** -0.5."""
    if not layer.is_initializing():
        assert not layer.has_variable("params", "gain"), "Fold the norms before applying a model."
        return layer.get_variable("params", "kernel")
    bound = (math.prod(shape) // shape[gain_axis]) ** -0.5

    def draw(key: jax.Array) -> jax.Array:
        # XLA compiles a flat draw several times faster than a shaped one.
        flat = jax.random.uniform(key, (math.prod(shape),), minval=-bound, maxval=bound)
        return flat.reshape(shape)

    kernel = layer.param("kernel", draw)
    if norm == "weight":
        gain_shape = [1] * len(shape)
        gain_shape[gain_axis] = shape[gain_axis]
        layer.param("gain", lambda _: kernel_norm(kernel, tuple(gain_shape)))
    elif norm == "spectral":
        layer.variable("spectral", "u", jax.random.normal, layer.make_rng("params"), shape[-1:])
        layer.variable("spectral", "sigma", jnp.ones, (), jnp.float32)
    return kernel


def declare_bias(layer: nn.Module, features: int) -> jax.Array:
    if layer.is_initializing():
        layer.param("bias", nn.initializers.zeros, (features,))
    return layer.get_variable("params", "bias")


class Conv(nn.Module):
    """A convolution over (batch, *positions, channels), in the dtype of its input.

    Its input first goes through a leaky ReLU of `slope` and is masked by `edges`, and `skip` is
    added to its output. They are arguments so that a backend can fuse them into the convolution.
    """

    features: int
    taps: int | tuple[int, ...]
    stride: int | tuple[int, ...] = 1
    dilation: int = 1
    groups: int = 1
    padding: Literal["SAME", "VALID"] | Padding = "SAME"
    norm: Norm = "weight"
    use_bias: bool = True

    @nn.compact
    def __call__(
        self,
        x: jax.Array,
        slope: float = 1.0,
        edges: Edges | None = None,
        skip: jax.Array | None = None,
    ) -> jax.Array:
        taps = (self.taps,) if isinstance(self.taps, int) else self.taps
        strides = (self.stride,) * len(taps) if isinstance(self.stride, int) else self.stride
        kernel = declare_kernel(self, (*taps, x.shape[-1] // self.groups, self.features), self.norm)
        padding = self.padding
        if isinstance(padding, str):
            spans = [(size - 1) * self.dilation + 1 for size in taps]
            padding = tuple(jax.lax.padtype_to_pads(x.shape[1:-1], spans, strides, padding))
        bias = declare_bias(self, self.features) if self.use_bias else None
        advance = edges.advance if edges else None
        if edges and edges.reflects:
            x, edges = edges.mirror(x), None
        fused = FusedOps(slope, edges.inside(x) if edges else None, bias, skip)

        def outputs_from(first: int) -> jax.Array:
            return convolve(
                x,
                kernel.astype(x.dtype),
                strides=strides,
                padding=((padding[0][0] - first, padding[0][1]), *padding[1:]),
                dilation=self.dilation,
                groups=self.groups,
                fused=fused._replace(skip=None if skip is None else skip[:, first:]),
            )

        return resumed(self, advance, kernel.size, outputs_from)


class Upsample(nn.Module):
    """A transposed convolution, computed as one plain convolution with `rate` phases of output.

    The kernel is (taps, in, out), and tap `k` of input `i` lands on output `i * rate + k`, less
    an offset that centres it. With "SAME" padding the output is `rate` times as long as the
    input. With "VALID" it is shorter by `trim(rate, taps)` at each end.
    """

    features: int
    rate: int
    taps: int
    padding: Literal["SAME", "VALID"] = "SAME"

    @staticmethod
    def trim(rate: int, taps: int) -> int:
        return ceil_div(taps - rate, 2)

    @nn.compact
    def __call__(self, x: jax.Array, slope: float = 1.0, edges: Edges | None = None) -> jax.Array:
        batch, length, channels = x.shape
        kernel = declare_kernel(self, (self.taps, channels, self.features), "weight", gain_axis=1)
        steps = ceil_div(self.taps, self.rate)
        kernel = jnp.pad(kernel, [(0, steps * self.rate - self.taps), (0, 0), (0, 0)])
        phases = jnp.stack([taps.swapaxes(0, 1) for taps in jnp.split(kernel, steps)[::-1]])
        phases = phases.reshape(steps, channels, self.rate * self.features).astype(x.dtype)

        # Compute only the rows of `rate` outputs that the result is cut from.
        trim = 0 if self.padding == "SAME" else self.trim(self.rate, self.taps)
        offset = (self.taps - self.rate) // 2
        first_row, skipped = divmod(offset + trim, self.rate)
        before, after = steps - 1 - first_row, ceil_div(offset - trim, self.rate)
        bias = jnp.tile(declare_bias(self, self.features), self.rate)
        fused = FusedOps(slope, edges.inside(x) if edges else None, bias)
        rows = resumed(
            self,
            edges.advance if edges else None,
            kernel.size,
            lambda n: convolve(
                x, phases, strides=(1,), padding=((before - n, after),), fused=fused
            ),
        )
        samples = rows.reshape(batch, -1, self.features)
        return samples[:, skipped : skipped + length * self.rate - 2 * trim]


def taps_by_phase(kernel: jax.Array, rate: int, first: int) -> jax.Array:
    """For an input whose positions each repeat `rate` times: a kernel that needs no repeating.

    An output sees only a few distinct inputs, so the taps on each are summed, and one plain
    convolution gives all `rate` phases. The first tap lies `first` positions from its output.
    """
    seen = np.add.outer(np.arange(rate), first + np.arange(len(kernel))) // rate
    lands = np.equal.outer(np.unique(seen), seen).astype(np.float32)  # (input, phase, tap)
    summed = jnp.einsum("spt,tio->sipo", lands, kernel, precision="highest")
    return summed.reshape(*summed.shape[:2], -1)


class RepeatConv(nn.Module):
    """Repeats each position `rate` times, then an unpadded convolution of `2 * rate` taps."""

    features: int
    rate: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        batch, length, channels = x.shape
        kernel = declare_kernel(self, (2 * self.rate, channels, self.features), None)
        summed = taps_by_phase(kernel, self.rate, first=0).astype(x.dtype)
        rows = convolve(x, summed, strides=(1,), padding=((0, 1),))
        return rows.reshape(batch, -1, self.features)[:, : (length - 2) * self.rate + 1]

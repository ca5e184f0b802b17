"""Layers whose output at a position depends on no later input."""

import dataclasses
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from vocoder_tpu.base.arrays import ceil_div
from vocoder_tpu.kernels.convolve import convolve
from vocoder_tpu.kernels.fused import FusedOps
from vocoder_tpu.kernels.plain import Padding
from vocoder_tpu.layers.activations import LEAK, Snake
from vocoder_tpu.layers.blocks import ResidualBlock
from vocoder_tpu.layers.conv import Conv, declare_bias, declare_kernel
from vocoder_tpu.layers.edges import Edges


class CausalEdges(Edges):
    """All of an activation's context comes before the wanted output.

    A margin still stands for twice as many positions, so a centred layer's radius holds for its
    causal twin.
    """

    def origin(self, x: jax.Array) -> int:
        return x.shape[1] - self.length

    def narrow(self, x: jax.Array, margin: int) -> jax.Array:
        return x if self.padding == "SAME" else x[:, self.origin(x) - 2 * margin :]

    def ahead(self, positions: int) -> "CausalEdges":
        """The layout of an input that goes on for `positions` more."""
        return dataclasses.replace(self, length=self.length + positions)


def causal_padding(padding: Literal["SAME", "VALID"], taps: int, dilation: int = 1) -> Padding:
    return (((taps - 1) * dilation if padding == "SAME" else 0, 0),)


class CausalBlock(ResidualBlock):
    @nn.compact
    def __call__(self, x: jax.Array, edges: Edges) -> jax.Array:
        slope = 1.0 if self.snake else LEAK
        for branch, dilation in enumerate(self.dilations):
            used = 0 if edges.padding == "SAME" else (self.taps - 1) * (dilation + self.depth - 1)
            y, skip = x, x[:, used:]
            for layer, rate in enumerate((dilation, 1)[: self.depth]):
                y = Snake(name=f"snake_{branch}_{layer}")(y) if self.snake else y
                y = Conv(
                    x.shape[-1],
                    self.taps,
                    dilation=rate,
                    padding=causal_padding(edges.padding, self.taps, rate),
                    name=f"conv_{branch}_{layer}",
                )(y, slope, edges, skip=skip if layer == self.depth - 1 else None)
            x = y
        return x


class CausalUpsample(nn.Module):
    """Repeats each position `rate` times, then applies a causal convolution.

    An output sees only a few distinct inputs, so the taps on each are summed first, and one plain
    convolution gives all `rate` phases. With "VALID" padding, its first inputs are only context.
    """

    features: int
    rate: int
    taps: int
    padding: Literal["SAME", "VALID"] = "SAME"

    @staticmethod
    def trim(rate: int, taps: int) -> int:
        """Half of the outputs that "VALID" padding loses."""
        return ceil_div(ceil_div(taps - 1, rate) * rate, 2)

    @nn.compact
    def __call__(self, x: jax.Array, slope: float, edges: Edges) -> jax.Array:
        batch, _, channels = x.shape
        kernel = declare_kernel(self, (self.taps, channels, self.features), "weight")
        steps = ceil_div(self.taps - 1, self.rate) + 1
        seen = np.add.outer(np.arange(self.rate), np.arange(1 - self.taps, 1)) // self.rate
        lands = np.equal.outer(np.arange(1 - steps, 1), seen).astype("f")  # (input, phase, tap)
        phases = jnp.einsum("spt,tio->sipo", lands, kernel, precision="highest")
        bias = jnp.tile(declare_bias(self, self.features), self.rate)
        rows = convolve(
            x,
            phases.reshape(steps, channels, -1).astype(x.dtype),
            strides=(1,),
            padding=causal_padding(self.padding, steps),
            fused=FusedOps(slope, edges.inside(x), bias),
        )
        return rows.reshape(batch, -1, self.features)

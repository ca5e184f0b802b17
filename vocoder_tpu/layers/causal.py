"""Layers whose output at a position depends on no later input."""

import dataclasses
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp

from vocoder_tpu.base.arrays import ceil_div
from vocoder_tpu.kernels.convolve import convolve
from vocoder_tpu.kernels.fused import FusedOps
from vocoder_tpu.kernels.plain import Padding
from vocoder_tpu.layers.blocks import ResidualBlock
from vocoder_tpu.layers.conv import declare_bias, declare_kernel, taps_by_phase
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
    @nn.nowrap
    def padding(self, edges: Edges, dilation: int) -> Padding:
        return causal_padding(edges.padding, self.taps, dilation)

    @nn.nowrap
    def skipped(self, x: jax.Array, edges: Edges, dilation: int) -> jax.Array:
        used = 2 * self.receptive_radius(self.taps, (dilation,), self.depth)
        return x if edges.padding == "SAME" else x[:, used:]


class CausalUpsample(nn.Module):
    """Repeats each position `rate` times, then applies a causal convolution.

    With "VALID" padding, its first inputs are only context.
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
        phases = taps_by_phase(kernel, self.rate, first=1 - self.taps)
        bias = jnp.tile(declare_bias(self, self.features), self.rate)
        rows = convolve(
            x,
            phases.astype(x.dtype),
            strides=(1,),
            padding=causal_padding(self.padding, len(phases)),
            fused=FusedOps(slope, edges.inside(x), bias),
        )
        return rows.reshape(batch, -1, self.features)

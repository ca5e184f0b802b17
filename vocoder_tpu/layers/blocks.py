"""The residual blocks of HiFi-GAN, HiFT and BigVGAN."""

from typing import Literal

import flax.linen as nn
import jax

from vocoder_tpu.kernels.plain import Padding
from vocoder_tpu.layers.activations import LEAK, AntiAliasedSnake, Snake
from vocoder_tpu.layers.conv import Conv
from vocoder_tpu.layers.edges import Edges


class ResidualBlock(nn.Module):
    """For each dilation, adds a branch of one dilated convolution and, at depth 2, a plain one."""

    taps: int
    dilations: tuple[int, ...]
    depth: int = 2
    snake: bool = False  # Otherwise the activation is a leaky ReLU.

    @staticmethod
    def receptive_radius(taps: int, dilations: tuple[int, ...], depth: int = 2) -> int:
        """How far the receptive field extends on each side of an output, in positions."""
        return taps // 2 * sum(dilation + depth - 1 for dilation in dilations)

    @nn.compact
    def __call__(self, x: jax.Array, edges: Edges) -> jax.Array:
        slope = 1.0 if self.snake else LEAK
        for branch, dilation in enumerate(self.dilations):
            y, skip = x, self.skipped(x, edges, dilation)
            for layer, rate in enumerate((dilation, 1)[: self.depth]):
                place, padding = f"{branch}_{layer}", self.padding(edges, rate)
                y = self.activate(y, edges, f"snake_{place}") if self.snake else y
                conv = Conv(x.shape[-1], self.taps, 1, rate, padding=padding, name=f"conv_{place}")
                y = conv(y, slope, edges, skip=skip if layer == self.depth - 1 else None)
            x = y
        return x

    @nn.nowrap
    def activate(self, x: jax.Array, edges: Edges, name: str) -> jax.Array:
        return Snake(name=name)(x)

    @nn.nowrap
    def padding(self, edges: Edges, dilation: int) -> Literal["SAME", "VALID"] | Padding:
        return edges.padding

    @nn.nowrap
    def skipped(self, x: jax.Array, edges: Edges, dilation: int) -> jax.Array:
        """What goes round a branch. Its middle is added to the branch's output."""
        return x


class AntiAliasedBlock(ResidualBlock):
    """BigVGAN's AMP block."""

    own_beta: bool = True
    log_scale: bool = True

    @staticmethod
    def receptive_radius(taps: int, dilations: tuple[int, ...], depth: int = 2) -> int:
        activations = AntiAliasedSnake.RADIUS * depth * len(dilations)
        return ResidualBlock.receptive_radius(taps, dilations, depth) + activations

    @nn.nowrap
    def activate(self, x: jax.Array, edges: Edges, name: str) -> jax.Array:
        return AntiAliasedSnake(self.own_beta, self.log_scale, name=name)(x, edges)

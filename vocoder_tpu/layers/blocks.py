"""The residual blocks of HiFi-GAN, HiFT and BigVGAN."""

import flax.linen as nn
import jax

from vocoder_tpu.layers.activations import LEAK, AntiAliasedSnake, Snake
from vocoder_tpu.layers.conv import Conv
from vocoder_tpu.layers.edges import Edges


class ResidualBlock(nn.Module):
    """For each dilation, adds a branch of one dilated convolution and, at depth 2, a plain one."""

    taps: int
    dilations: tuple[int, ...]
    depth: int = 2
    snake: bool = False

    @staticmethod
    def receptive_radius(taps: int, dilations: tuple[int, ...], depth: int = 2) -> int:
        """How far the receptive field extends on each side of an output, in positions."""
        return taps // 2 * sum(dilation + depth - 1 for dilation in dilations)

    @nn.compact
    def __call__(self, x: jax.Array, edges: Edges) -> jax.Array:
        slope = 1.0 if self.snake else LEAK
        for branch, dilation in enumerate(self.dilations):
            y = x
            for layer, rate in enumerate((dilation, 1)[: self.depth]):
                y = Snake(name=f"snake_{branch}_{layer}")(y) if self.snake else y
                y = Conv(
                    x.shape[-1],
                    self.taps,
                    dilation=rate,
                    padding=edges.padding,
                    name=f"conv_{branch}_{layer}",
                )(y, slope, edges, skip=x if layer == self.depth - 1 else None)
            x = y
        return x


class AntiAliasedBlock(nn.Module):
    """BigVGAN's AMP block: a `ResidualBlock` whose activations are `AntiAliasedSnake`s."""

    taps: int
    dilations: tuple[int, ...]
    depth: int
    own_beta: bool
    log_scale: bool

    @staticmethod
    def receptive_radius(taps: int, dilations: tuple[int, ...], depth: int) -> int:
        activations = AntiAliasedSnake.RADIUS * depth * len(dilations)
        return ResidualBlock.receptive_radius(taps, dilations, depth) + activations

    @nn.compact
    def __call__(self, x: jax.Array, edges: Edges) -> jax.Array:
        for branch, dilation in enumerate(self.dilations):
            y = x
            for layer, rate in enumerate((dilation, 1)[: self.depth]):
                place = f"{branch}_{layer}"
                y = AntiAliasedSnake(self.own_beta, self.log_scale, name=f"snake_{place}")(y, edges)
                y = Conv(
                    x.shape[-1],
                    self.taps,
                    dilation=rate,
                    padding=edges.padding,
                    name=f"conv_{place}",
                )(y, edges=edges, skip=x if layer == self.depth - 1 else None)
            x = y
        return x

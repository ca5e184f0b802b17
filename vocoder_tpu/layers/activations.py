"""Activation functions."""

from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from vocoder_tpu.kernels import low_pass
from vocoder_tpu.kernels.anti_aliasing import anti_aliased_snake
from vocoder_tpu.kernels.sine import sine_squared
from vocoder_tpu.layers.edges import Edges

LEAK = 0.1  # The slope of HiFi-GAN's leaky ReLU.


class Snake(nn.Module):
    """x + sin(a x)^2 / a, with one learned `a` a channel (Ziyin et al., 2020)."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        alpha = self.param("alpha", nn.initializers.ones, x.shape[-1:])
        return (x + sine_squared(alpha * x) * (1 / (alpha + 1e-9))).astype(x.dtype)


class AntiAliasedSnake(nn.Module):
    """x + sin(a x)^2 / b, at twice the rate between low-pass filters (Lee et al., 2023).

    Without padding, its output is `RADIUS` shorter at each end.
    """

    own_beta: bool  # SnakeBeta. Otherwise b is a.
    log_scale: bool  # Its parameters are the logs of a and b.

    RADIUS: ClassVar[int] = low_pass.RADIUS

    @nn.compact
    def __call__(self, x: jax.Array, edges: Edges) -> jax.Array:
        def positive(name: str) -> jax.Array:
            value = self.param(name, nn.initializers.constant(1 - self.log_scale), x.shape[-1:])
            return jnp.exp(value) if self.log_scale else value

        alpha = positive("alpha")
        gain = 1 / ((positive("beta") if self.own_beta else alpha) + 1e-9)
        return anti_aliased_snake(x, alpha, gain, edges.padding == "SAME", edges.inside(x))

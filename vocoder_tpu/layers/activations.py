"""Activation functions."""

import flax.linen as nn
import jax

from vocoder_tpu.kernels.sine import sine_squared

LEAK = 0.1  # The slope of HiFi-GAN's leaky ReLU.


class Snake(nn.Module):
    """x + sin(a x)^2 / a, with one learned `a` a channel (Ziyin et al., 2020)."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        alpha = self.param("alpha", nn.initializers.ones, x.shape[-1:])
        return (x + sine_squared(alpha * x) * (1 / (alpha + 1e-9))).astype(x.dtype)

"""Dense layers. They multiply in a given dtype, and sum in float32."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from vocoder_tpu.kernels.target import true_precision


def dense(x: jax.Array, kernel: jax.Array, dtype: DTypeLike) -> jax.Array:
    """`x @ kernel`, multiplied in `dtype` and summed in float32."""
    with true_precision(dtype):
        return jnp.matmul(x.astype(dtype), kernel.astype(dtype), preferred_element_type=jnp.float32)


class Dense(nn.Module):
    features: int
    dtype: DTypeLike = jnp.float32
    starts_at_zero: bool = False  # For a correction, which then starts by changing nothing.

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        start = nn.initializers.zeros if self.starts_at_zero else nn.initializers.lecun_normal()
        kernel = self.param("kernel", start, (x.shape[-1], self.features))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        return dense(x, kernel, self.dtype) + bias

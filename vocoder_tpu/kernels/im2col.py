"""A convolution as one matrix product over copies of its input's patches.

The copies pay when they are small beside the kernel or the output, since XLA's CPU backend
differentiates a product much better than a short or strided convolution.
"""

import jax
import jax.numpy as jnp

from vocoder_tpu.base.arrays import ceil_div
from vocoder_tpu.kernels.sweep import Sweep


def im2col(x: jax.Array, kernel: jax.Array, sweep: Sweep) -> jax.Array:
    shifts, runs = ceil_div(sweep.taps, sweep.stride), sweep.runs(1)
    rows = sweep.split(x, 1, shifts - 1).swapaxes(2, 3)
    pieces = [rows[:, i : i + runs, :, : sweep.taps - i * sweep.stride] for i in range(shifts)]
    matrix = kernel.reshape(-1, kernel.shape[-1])
    y = jnp.concatenate(pieces, axis=3).reshape(-1, len(matrix)) @ matrix
    return y.reshape(len(x), -1, kernel.shape[-1])[:, : sweep.outputs]

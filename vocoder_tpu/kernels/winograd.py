"""A convolution over overlapping tiles, each taken to a basis where it needs fewer products.

A tile of 32 gives 22 outputs of an 11-tap layer for 47 products of channels, not 242. The changes
of basis are matrix products too. They need float32: bfloat16 would lose most of its digits.
"""

import jax
import jax.numpy as jnp

from vocoder_tpu.base.arrays import ceil_div
from vocoder_tpu.kernels.sweep import Sweep
from vocoder_tpu.kernels.winograd_matrices import winograd_matrices


def winograd(x: jax.Array, kernel: jax.Array, sweep: Sweep, groups: int, tile: int) -> jax.Array:
    batch, (_, inputs, features) = len(x), kernel.shape
    # A strided layer is a shorter, plain one, whose channels hold `stride` positions.
    taps, depth = ceil_div(sweep.taps, sweep.stride), sweep.stride * inputs
    size = tile - taps + 1
    runs, shifts = sweep.runs(size), ceil_div(tile, size)
    basis = winograd_matrices(tile, taps)

    kernel = jnp.pad(kernel, [(0, taps * sweep.stride - sweep.taps), (0, 0), (0, 0)])
    transpose = transpose_in_halves if groups > 1 else jnp.transpose
    kernel = transpose(kernel.reshape(taps, depth, groups, -1), (0, 2, 1, 3))
    kernel = (basis.on_kernel @ kernel.reshape(taps, -1)).reshape(-1, depth, features // groups)

    rows = sweep.split(x, size, shifts - 1)
    rows = rows.reshape(batch, -1, size, sweep.stride, sweep.dilation, groups, inputs)
    rows = rows.transpose(2, 5, 0, 1, 4, 3, 6)
    tiles = jnp.concatenate([rows[: tile - i * size, :, :, i : i + runs] for i in range(shifts)])
    tiles = (basis.on_tile @ tiles.reshape(tile, -1)).reshape(len(kernel), -1, depth)

    y = basis.merge @ (tiles @ kernel).reshape(len(basis.on_tile), -1)
    y = transpose(y.reshape(size, groups, batch, runs, sweep.dilation, -1), (2, 3, 0, 4, 1, 5))
    return y.reshape(batch, -1, features)[:, : sweep.outputs]


def transpose_in_halves(x: jax.Array, axes: tuple[int, ...]) -> jax.Array:
    """XLA vectorizes this and its gradient, but not a transpose fused with a pad and a reshape."""
    halves = jnp.split(x, [len(x) // 2])
    return jnp.concatenate([half.transpose(axes) for half in halves], axes.index(0))

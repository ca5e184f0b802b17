"""JAX's side of the anti-aliased Snake."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from vocoder_tpu.base.arrays import ceil_div
from vocoder_tpu.kernels.fused import Interval
from vocoder_tpu.kernels.low_pass import RADIUS
from vocoder_tpu.kernels.native.handler import TARGET
from vocoder_tpu.kernels.native.simd import LANES
from vocoder_tpu.kernels.native.snake import PIECE, Sizes


def native_snake(
    x: jax.Array, alpha: jax.Array, gain: jax.Array, padded: bool, inside: Interval | None
) -> jax.Array:
    batch, length, channels = x.shape
    ends = jnp.concatenate([inside[0], inside[1] - 1], 1) if inside else np.array([0, length - 1])
    ends = jnp.broadcast_to(jnp.clip(ends, 0, length - 1), (batch, 2)).astype(jnp.int32)
    filled = (
        jnp.pad(each, [(0, 0)] * (each.ndim - 1) + [(0, -channels % LANES)])
        for each in (x, alpha, gain)
    )
    return snake(0 if padded else RADIUS, ends, *filled)[..., :channels]


def call(trim: int, ends: Any, x: Any, alpha: Any, gain: Any, dy: Any = None) -> Any:
    batch, length, channels = x.shape
    backward, outputs = dy is not None, length - 2 * trim
    shapes = (
        (batch, length if backward else outputs, channels),
        (batch * ceil_div(outputs, PIECE), 2, channels),
    )
    run = jax.ffi.ffi_call(
        TARGET, [jax.ShapeDtypeStruct(s, jnp.float32) for s in shapes], vmap_method="sequential"
    )
    sizes = np.array(Sizes(backward, batch, length, trim, channels), np.int32)
    return run(sizes, ends, x, alpha, gain, dy if backward else x)  # As `snake.Buffers`.


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def snake(trim: int, *arrays: jax.Array) -> jax.Array:
    return call(trim, *arrays)[0]


def backward(trim: int, arrays: Any, dy: jax.Array) -> tuple[Any, ...]:
    ends, x, alpha, gain = arrays
    dx, sums = call(trim, ends, x, alpha, gain, dy)
    return None, dx, *sums.sum(0)


snake.defvjp(lambda trim, *arrays: (snake(trim, *arrays), arrays), backward)

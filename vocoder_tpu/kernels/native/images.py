"""The critics' 2-D convolutions. With an image's rows end to end, a kernel's row is a 1-D layer."""

import functools

import jax
import jax.numpy as jnp

from vocoder_tpu.kernels.fused import FusedOps
from vocoder_tpu.kernels.native.forward import native
from vocoder_tpu.kernels.native.plan import best_plan
from vocoder_tpu.kernels.plain import Padding, plain
from vocoder_tpu.kernels.sweep import Sweep


def unstrided(
    x: jax.Array,
    kernel: jax.Array,
    strides: tuple[int, ...],
    padding: Padding,
    dilations: tuple[int, ...],
) -> jax.Array:
    """In place of `plain`."""
    assert strides == dilations == (1, 1)
    return convolve_images(x, kernel, padding)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def convolve_images(x: jax.Array, kernel: jax.Array, padding: Padding) -> jax.Array:
    """An unstrided layer on (batch, height, width, channels), in float32."""
    rows, taps, inputs, features = kernel.shape
    x = jnp.pad(x, [(0, 0), *padding, (0, 0)])
    batch, height, width, _ = x.shape
    line, y = x.reshape(1, -1, inputs), None
    for row in range(rows):
        sweep = Sweep(line.shape[1], taps, 1, 1, (-row * width, row * width + taps - 1))
        y = native(line, kernel[row], FusedOps(skip=y), best_plan(sweep, 1, inputs, features))
    assert y is not None
    # The rest straddles two rows, or two images.
    return y.reshape(batch, height, width, features)[:, : height - rows + 1, : width - taps + 1]


def backward(
    padding: Padding, arrays: tuple[jax.Array, jax.Array], dy: jax.Array
) -> tuple[jax.Array, jax.Array]:
    x, kernel = arrays
    rest = tuple((n - 1 - a, n - 1 - b) for n, (a, b) in zip(kernel.shape, padding))
    by_kernel = jax.linear_transpose(lambda k: plain(x, k, (1, 1), padding, (1, 1)), kernel)
    return convolve_images(dy, kernel[::-1, ::-1].mT, rest), by_kernel(dy)[0]


convolve_images.defvjp(lambda x, k, padding: (convolve_images(x, k, padding), (x, k)), backward)

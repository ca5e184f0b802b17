"""Unstrided layers for training. The input's gradient is one too, and the kernel's is XLA's."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from vocoder_tpu.kernels.fused import NO_FUSED_OPS, FusedOps
from vocoder_tpu.kernels.native.forward import native
from vocoder_tpu.kernels.plain import Padding, plain
from vocoder_tpu.kernels.sweep import Sweep

Layer = Callable[[jax.Array, jax.Array], jax.Array]


def on_images(
    x: jax.Array,
    kernel: jax.Array,
    strides: tuple[int, ...],
    padding: Padding,
    dilations: tuple[int, ...],
) -> jax.Array:
    """In place of `plain`."""
    assert strides == dilations == (1, 1)
    return unstrided(x, kernel, padding, 1, lambda x, k: plain(x, k, strides, padding, dilations))


def forward(x: jax.Array, kernel: jax.Array, padding: Padding, dilation: int) -> jax.Array:
    if x.ndim == 3:
        return native(
            x, kernel, NO_FUSED_OPS, Sweep(x.shape[1], len(kernel), 1, dilation, *padding)
        )
    # With an image's rows end to end, a kernel's row is a 1-D layer.
    rows, taps, inputs, features = kernel.shape
    x = jnp.pad(x, [(0, 0), *padding, (0, 0)])
    batch, height, width, _ = x.shape
    line, y = x.reshape(1, -1, inputs), None
    for row in range(rows):
        sweep = Sweep(line.shape[1], taps, 1, 1, (-row * width, row * width + taps - 1))
        y = native(line, kernel[row], FusedOps(skip=y), sweep)
    assert y is not None
    # The rest straddles two rows, or two images.
    return y.reshape(batch, height, width, features)[:, : height - rows + 1, : width - taps + 1]


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3, 4))
def unstrided(
    x: jax.Array, kernel: jax.Array, padding: Padding, dilation: int, in_xla: Layer
) -> jax.Array:
    """In float32. `in_xla` is the same layer."""
    return forward(x, kernel, padding, dilation)


def backward(
    padding: Padding, dilation: int, in_xla: Layer, arrays: tuple[jax.Array, ...], dy: jax.Array
) -> tuple[jax.Array, jax.Array]:
    x, kernel = arrays
    spans = [(taps - 1) * dilation for taps in kernel.shape[:-2]]
    rest = tuple((span - a, span - b) for span, (a, b) in zip(spans, padding))
    by_kernel = jax.linear_transpose(functools.partial(in_xla, x), kernel)
    return forward(dy, jnp.flip(kernel, range(len(spans))).mT, rest, dilation), by_kernel(dy)[0]


unstrided.defvjp(lambda x, k, *layer: (unstrided(x, k, *layer), (x, k)), backward)

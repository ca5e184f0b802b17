"""Convolution as a pure function, in whichever form the target runs fastest."""

import functools
import math

import jax
import jax.numpy as jnp

from vocoder_tpu.kernels import cpu_costs, native
from vocoder_tpu.kernels.folded import folded
from vocoder_tpu.kernels.fused import NO_FUSED_OPS, FusedOps
from vocoder_tpu.kernels.im2col import im2col
from vocoder_tpu.kernels.plain import Padding, plain
from vocoder_tpu.kernels.sweep import Sweep
from vocoder_tpu.kernels.target import current_target, is_forward_only, true_precision
from vocoder_tpu.kernels.winograd import winograd

TPU_LANES = 128
CPU_LANES = 32  # XLA's convolution nears its peak from this many output channels.
SMALL = 2_000_000  # Multiplications. Below this, a form takes longer to compile than it saves.
WORTH_NUMBA = 200_000
NUMBA_TRAINS = range(16, 257)  # Channels. Fewer leave its vectors empty, and XLA does well on more.
LEAST_ROW = 1.5  # In kernels. Shorter rows, laid end to end, would be mostly padding.


def convolve(
    x: jax.Array,
    kernel: jax.Array,
    *,
    strides: tuple[int, ...],
    padding: Padding,
    dilation: int = 1,
    groups: int = 1,
    fused: FusedOps = NO_FUSED_OPS,
) -> jax.Array:
    """Cross-correlates (batch, *positions, in) with (*taps, in / groups, out)."""
    if native.takes(x) and strides == (1,) and groups == 1:
        sweep = Sweep(x.shape[1], len(kernel), 1, dilation, padding[0])
        work = len(x) * sweep.outputs * kernel.size
        if is_forward_only() and work >= WORTH_NUMBA:
            from vocoder_tpu.kernels.native import forward  # Late, as Numba loads slowly.

            return forward.native(x, kernel, fused, sweep)
        if work >= SMALL and all(channels in NUMBA_TRAINS for channels in kernel.shape[1:]):
            from vocoder_tpu.kernels.native import gradient

            form = functools.partial(on_cpu, sweep=sweep, groups=1, outer_padding=())
            return fused.after(gradient.unstrided(fused.before(x), kernel, padding, dilation, form))
    return fused.after(in_xla(fused.before(x), kernel, strides, padding, dilation, groups))


def in_xla(
    x: jax.Array,
    kernel: jax.Array,
    strides: tuple[int, ...],
    padding: Padding,
    dilation: int,
    groups: int,
) -> jax.Array:
    target = current_target()
    pointwise = math.prod(kernel.shape[:-2]) == max(strides) == groups == 1
    if target == "cpu" and pointwise and not any(map(any, padding)):
        return x @ kernel.reshape(kernel.shape[-2:])
    foldable = max(strides[:-1], default=1) == 1 and (dilation == 1 or strides == (1,))
    if target in ("cpu", "tpu") and foldable:
        sweep = Sweep(x.shape[-2], kernel.shape[-3], strides[-1], dilation, padding[-1])
        if math.prod(x.shape[:-2]) * sweep.outputs * kernel.size >= SMALL:
            if target == "cpu":
                return on_cpu(x, kernel, sweep, groups, padding[:-1])
            fold = TPU_LANES // max(x.shape[-1] * sweep.stride, kernel.shape[-1])
            if fold > 1 and groups == 1:
                with true_precision(x.dtype):
                    return folded(x, kernel, sweep, fold, padding[:-1])
    with true_precision(x.dtype):
        return plain(x, kernel, strides, padding, (dilation,) * len(strides), groups)


def on_cpu(
    x: jax.Array, kernel: jax.Array, sweep: Sweep, groups: int, outer_padding: Padding
) -> jax.Array:
    inputs, features = kernel.shape[-2:]
    may_tile = x.ndim == 3 and x.dtype == jnp.float32
    if may_tile and (tile := cpu_costs.best_tile(sweep, len(x), inputs, features, groups)):
        return winograd(x, kernel, sweep, groups, tile)
    if groups > 1:
        # XLA's gradient of a grouped convolution is several times slower than this.
        parts = zip(jnp.split(x, groups, -1), jnp.split(kernel, groups, -1))
        return jnp.concatenate([on_cpu(*part, sweep, 1, outer_padding) for part in parts], -1)
    wide = features >= 512 or (sweep.stride > 1 and features >= 128)
    # XLA's kernel gradient is some 30 times slower where the output is longer than the input.
    if x.ndim == 3 and (inputs == 1 or wide or sweep.outputs > sweep.length):
        return im2col(x, kernel, sweep)
    fold = max(CPU_LANES // max(features, inputs // 4), 1)
    tiles_pay = fold == 1 and sweep.stride > 1 and sweep.outputs >= LEAST_ROW * sweep.taps
    if x.ndim == 4 and tiles_pay and native.takes(x):
        from vocoder_tpu.kernels.native import gradient  # Late, as Numba loads slowly.

        return folded(x, kernel, sweep, fold, outer_padding, gradient.on_images)
    if fold > 1 or sweep.stride > 1:
        return folded(x, kernel, sweep, fold, outer_padding)
    ones = (1,) * len(outer_padding)
    return plain(x, kernel, (*ones, 1), (*outer_padding, sweep.padding), (*ones, sweep.dilation))

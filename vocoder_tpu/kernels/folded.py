"""A convolution with time folded into channels.

A narrow layer leaves most lanes of a vector unit, or of a TPU's matrix unit, empty. Putting
`fold` neighbouring outputs side by side fills them. A stride is folded away too, so the input's
gradient never multiplies by the zeros between outputs.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from vocoder_tpu.base.arrays import ceil_div
from vocoder_tpu.kernels.plain import Padding, plain
from vocoder_tpu.kernels.sweep import Sweep


def folded(
    x: jax.Array,
    kernel: jax.Array,
    sweep: Sweep,
    fold: int,
    outer_padding: Padding = (),
    run: Callable[..., jax.Array] = plain,
) -> jax.Array:
    """Folds the last axis of positions. Any before it have `outer_padding` and no stride.

    `run` computes the unstrided layer that results.
    """
    *outer_taps, _, inputs, features = kernel.shape
    hop = fold * sweep.stride
    taps = ceil_div(sweep.taps - sweep.stride, hop) + 1

    def delayed(by: int) -> jax.Array:
        widths = [(by, taps * hop - sweep.taps - by), (0, 0), (0, 0)]
        return jnp.pad(kernel, [(0, 0)] * len(outer_taps) + widths)

    band = jnp.stack([delayed(i * sweep.stride) for i in range(fold)], axis=-2)
    band = band.reshape(*outer_taps, taps, hop * inputs, fold * features)
    rows = sweep.split(x, fold, taps - 1).swapaxes(-2, -3).reshape(*x.shape[:-2], -1, hop * inputs)
    ones = (1,) * len(outer_taps)
    y = run(rows, band, (*ones, 1), (*outer_padding, (0, 0)), (*ones, sweep.dilation))
    outer = y.shape[:-2]
    y = y.reshape(*outer, -1, sweep.dilation, fold, features).swapaxes(-2, -3)
    return y.reshape(*outer, -1, features)[..., : sweep.outputs, :]

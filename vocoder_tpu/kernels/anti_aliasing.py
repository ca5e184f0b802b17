"""Snake at twice the rate, between two passes of one low-pass filter (Lee et al., 2023).

Both passes are polyphase: the doubled signal's odd and even samples stay apart, so no zero is
multiplied and no dropped sample is computed. Each is a sum of shifted copies, which fuses.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from vocoder_tpu.kernels import native
from vocoder_tpu.kernels.fused import Interval
from vocoder_tpu.kernels.low_pass import LOW_PASS, PHASE_TAPS, RADIUS
from vocoder_tpu.kernels.sine import sine_squared
from vocoder_tpu.kernels.stored import stored
from vocoder_tpu.kernels.target import current_target

# A filtered pair at `p` is the odd sample before `p + LAG`, and its even one.
LAG = PHASE_TAPS // 2


def anti_aliased_snake(
    x: jax.Array, alpha: jax.Array, gain: jax.Array, padded: bool, inside: Interval | None = None
) -> jax.Array:
    """x + gain * sin(alpha * x) ** 2, on (batch, positions, channels).

    Beyond a clip, each filter sees its last sample repeated. If `padded`, `x` is the clip.
    Otherwise the clip is `inside`, and the result is `RADIUS` shorter at each end.
    """
    if native.takes(x):
        from vocoder_tpu.kernels.native import snake_call  # Late, as Numba loads slowly.

        return snake_call.native_snake(x, alpha, gain, padded, inside)
    if current_target() == "portable":
        return in_xla(x, alpha, gain, padded, inside)
    # The gradient needs several arrays of twice the length, so they are computed again from `x`.
    # Going backward, the barrier has all three gradients finish, which frees those arrays.
    arrays = jax.lax.optimization_barrier((x, alpha, gain))
    return jax.checkpoint(in_xla, static_argnums=(3,))(*arrays, padded, inside)


def in_xla(
    x: jax.Array, alpha: jax.Array, gain: jax.Array, padded: bool, inside: Interval | None
) -> jax.Array:
    if padded:
        x = extend(x, x[:, :1], LAG, x[:, -1:], LAG)
    elif inside:
        start, last = inside[0], inside[1] - 1
        x = replace_ends(x, row(x, start), start, row(x, last), last)

    phases = (correlate(x.astype(jnp.float32), 2 * LOW_PASS[i::2]) for i in (1, 0))
    odd, even = (phase + gain * sine_squared(alpha * phase) for phase in phases)

    if padded:
        before, after = even[:, :1], odd[:, -1:]
        odd = extend(odd[:, 1:], before, LAG, after, RADIUS - LAG)
        even = extend(even[:, :-1], before, RADIUS - LAG, after, LAG)
    elif inside:
        start, last = inside[0] - LAG, inside[1] - LAG
        before, after = row(even, start), row(odd, last)
        odd, even = (replace_ends(phase, before, start, after, last) for phase in (odd, even))
    return (correlate(odd, LOW_PASS[0::2]) + correlate(even, LOW_PASS[1::2])).astype(x.dtype)


def correlate(x: jax.Array, taps: np.ndarray) -> jax.Array:
    """Stored on both sides, or each tap would compute its input, or its gradient, again."""
    x, length = stored(x), x.shape[1] - len(taps) + 1
    products = (x[:, i : i + length] * tap for i, tap in enumerate(taps))
    return stored(functools.reduce(jnp.add, products))


def extend(
    x: jax.Array, before: jax.Array, leading: int, after: jax.Array, trailing: int
) -> jax.Array:
    return jnp.concatenate([*[before] * leading, x, *[after] * trailing], axis=1)


def row(x: jax.Array, position: jax.Array) -> jax.Array:
    return jnp.take_along_axis(x, jnp.clip(position, 0, x.shape[1] - 1)[..., None], axis=1)


def replace_ends(
    x: jax.Array, before: jax.Array, start: jax.Array, after: jax.Array, last: jax.Array
) -> jax.Array:
    """`before` up to position `start`, and `after` from position `last` on."""
    positions = jnp.arange(x.shape[1])
    x = jnp.where((positions >= last)[..., None], after, x)
    return jnp.where((positions <= start)[..., None], before, x)

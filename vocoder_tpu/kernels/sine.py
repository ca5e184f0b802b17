"""Sines of large arrays. XLA's CPU backend calls the C library for each sine, one at a time."""

import math

import jax
import jax.numpy as jnp

from vocoder_tpu.kernels.target import current_target

PI_PARTS = (3.140625, math.pi - 3.140625)  # The first is short, so its multiples are exact.


def sine_squared(x: jax.Array) -> jax.Array:
    return by_series(x) if current_target() == "cpu" else jnp.sin(x) ** 2


def phasor(angle: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The cosine and the sine."""
    return (
        phasor_by_series(angle) if current_target() == "cpu" else (jnp.cos(angle), jnp.sin(angle))
    )


def sine_and_cosine(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Both up to the same sign: Taylor series about the nearest multiple of pi."""
    turns = jnp.round(x * (1 / math.pi))
    x = x - turns * PI_PARTS[0] - turns * PI_PARTS[1]
    x = jnp.clip(x, -2, 2)  # Only matters where float32 is too coarse to hold an angle.

    def series(last_power: int) -> jax.Array:
        total = jnp.zeros_like(x)
        for power in range(last_power, -1, -2):
            total = total * (x * x) + (-1) ** (power // 2) / math.factorial(power)
        return total

    return x * series(13), series(12)


@jax.custom_jvp
def by_series(x: jax.Array) -> jax.Array:
    return sine_and_cosine(x)[0] ** 2


by_series.defjvps(lambda dx, _, x: dx * (2 * math.prod(sine_and_cosine(x))))


@jax.custom_jvp
def phasor_by_series(angle: jax.Array) -> tuple[jax.Array, jax.Array]:
    sine, cosine = sine_and_cosine(angle / 2)  # Doubling the angle cancels their unknown sign.
    return cosine**2 - sine**2, 2 * sine * cosine


phasor_by_series.defjvps(lambda d_angle, parts, _: (-parts[1] * d_angle, parts[0] * d_angle))

"""The two sources: a band-limited pulse train, and noise. Both are (batch, hops, hop)."""

import jax
import jax.numpy as jnp
import numpy as np

from vocoder_tpu.audio.mel import MelSpec
from vocoder_tpu.audio.stft import exact_matmul
from vocoder_tpu.kernels.sine import phasor
from vocoder_tpu.layers.convnext import shifted
from vocoder_tpu.layers.phase import lock_phase, to_cycles, to_ticks, wrap
from vocoder_tpu.models.source_filter.bands import interpolation
from vocoder_tpu.models.window import frame_keys

LOWEST_HZ = 20.0  # Any lower, and float32 cannot hold the phase of the top harmonic.
TOP = 0.4999  # Of the rate. At 1/2, rounding would decide on the last harmonic of a round F0.


def draw_noise(keys: jax.Array, first_frame: jax.Array, frames: int, hop: int) -> jax.Array:
    """(batch, frames, hop), uniform from 0 to 1."""
    draw = jax.vmap(jax.vmap(lambda key: jax.random.uniform(key, (hop,))))
    return draw(frame_keys(keys, first_frame, frames))


def hop_ticks(f0: jax.Array, spec: MelSpec) -> jax.Array:
    """How far the phase turns between each frame's centre and the next."""
    return to_ticks((f0[:, :-1] + f0[:, 1:]) * (spec.hop_length / spec.sample_rate / 2))


def pulse_train(
    f0: jax.Array, start_ticks: jax.Array, spec: MelSpec, recording: jax.Array | None
) -> jax.Array:
    """Every harmonic below the Nyquist frequency, in closed form, at a power of about 1.

    F0 moves in a straight line between frames. Given a recording, the pulses keep step with it.
    """
    ticks, time = hop_ticks(f0, spec), np.arange(spec.hop_length, dtype="f")
    start = to_cycles(start_ticks[:, None] + jnp.cumsum(ticks, axis=1) - ticks)[..., None]
    rate = f0[..., None] / spec.sample_rate  # In cycles a sample.
    first, slope = rate[:, :-1], (rate[:, 1:] - rate[:, :-1]) / spec.hop_length
    phase, rate = start + time * (first + slope * (time / 2)), first + slope * time
    phase = phase if recording is None else lock_phase(phase, recording)
    # The Dirichlet kernel, less its constant term. It is even, and 0 / 0 at the pulse itself.
    angle = jnp.maximum(np.pi * jnp.abs(wrap(phase)), 1e-6)
    terms = 2 * jnp.floor(TOP / rate) + 1
    return (phasor(terms * angle)[1] / phasor(angle)[1] - 1) * jnp.sqrt(rate)


def shaped_in_time(source: jax.Array, log_gains: jax.Array) -> jax.Array:
    """By (batch, hops + 1, knots) gains, which place a burst or an onset within its hop."""
    knots, hop = log_gains.shape[-1], source.shape[-1]
    now, after = shifted(log_gains, 2)
    gains = jnp.exp(jnp.concatenate([now, jnp.split(after, [1], axis=-1)[0]], axis=-1))
    weights = interpolation(np.linspace(0, hop, knots + 1), np.arange(hop))
    return source * exact_matmul(gains, weights)

"""The phase of an oscillator, summed as an integer, and lined up with a recording's.

An integer wraps for free and sums to the same value in any order, so a tone is as pure after
hours as at the start, however a clip is cut up.
"""

import jax
import jax.numpy as jnp
import numpy as np

from vocoder_tpu.audio.stft import exact_matmul, hann, pad_samples, split_frames
from vocoder_tpu.kernels.sine import phasor

TICKS_PER_CYCLE = 2**24  # As fine as a float32 can be, and a divisor of int32's range.
COMPARED_HOPS = 3


def to_ticks(cycles: jax.Array) -> jax.Array:
    return jnp.round((cycles - jnp.floor(cycles)) * TICKS_PER_CYCLE).astype(jnp.int32)


def to_cycles(ticks: jax.Array) -> jax.Array:
    """From 0 up to 1."""
    return (ticks & (TICKS_PER_CYCLE - 1)) / TICKS_PER_CYCLE


def wrap(cycles: jax.Array) -> jax.Array:
    """The same angle, from -1/2 to 1/2."""
    return cycles - jnp.round(cycles)


def lock_phase(phase: jax.Array, recording: jax.Array) -> jax.Array:
    """Moves (batch, hops, hop) cycles onto the phase of the fundamental of (batch, samples).

    A source that is out of step with the recording is punished for every sharp pulse, and learns
    to smear them. `phase` must already turn at about the recording's F0.
    """
    batch, _, hop = phase.shape
    size = COMPARED_HOPS * hop
    cosine, sine = (
        # Demodulation: a frame for each end of a hop.
        exact_matmul(
            split_frames(pad_samples(recording * wave, size // 2 + 1, "constant"), size, hop, size),
            hann(size),
        )
        for wave in phasor(2 * np.pi * wrap(phase).reshape(batch, -1))
    )
    lead = jnp.arctan2(-sine, cosine + 1e-12)[..., None] / (2 * np.pi)
    return phase + lead[:, :-1] + wrap(jnp.diff(lead, axis=1)) * (np.arange(hop, dtype="f") / hop)

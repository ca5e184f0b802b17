"""HiFT's harmonic source: sines at multiples of F0, with noise."""

from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from vocoder_tpu.audio.mel import MelSpec
from vocoder_tpu.kernels.sine import phasor
from vocoder_tpu.layers.edges import Edges
from vocoder_tpu.layers.phase import lock_phase, to_cycles, to_ticks, wrap
from vocoder_tpu.models.base import VOICED_ABOVE_HZ
from vocoder_tpu.models.window import frame_keys

HARMONICS = 9
AMPLITUDE = 0.1
VOICED_NOISE, UNVOICED_NOISE = 0.003, AMPLITUDE / 3

# Between frames, CosyVoice 1 holds F0, CosyVoice 2 interpolates the phase, and CosyVoice 3 holds
# the phase itself, so that its sines move in steps.
SourceKind = Literal["held", "interpolated", "stepped"]
NOISE_OF: dict[SourceKind, Literal["normal", "uniform"]] = {
    "held": "normal",
    "interpolated": "normal",
    "stepped": "uniform",  # From 0 to 1, as CosyVoice 3 synthesizes.
}


class SourceNoise(NamedTuple):
    samples: jax.Array  # (batch, frames * hop, HARMONICS)
    start_phase: jax.Array  # (batch, HARMONICS), in cycles. Only the held source uses it.


def draw_noise(
    keys: jax.Array, first_frame: jax.Array, frames: int, hop: int, kind: SourceKind = "held"
) -> SourceNoise:
    sample_keys, phase_keys = jax.vmap(jax.random.split, out_axes=1)(keys)
    distribution = getattr(jax.random, NOISE_OF[kind])
    draw = jax.vmap(jax.vmap(lambda key: distribution(key, (hop * HARMONICS,))))
    samples = draw(frame_keys(sample_keys, first_frame, frames))
    phases = jax.vmap(lambda key: jax.random.uniform(key, (HARMONICS,)))(phase_keys)
    return SourceNoise(samples.reshape(keys.shape[0], -1, HARMONICS), phases.at[:, 0].set(0))


def frame_ticks(f0: jax.Array, spec: MelSpec) -> jax.Array:
    """How far the fundamental's phase turns during each frame."""
    return to_ticks(f0 * (spec.hop_length / spec.sample_rate))


def fundamental_phase(
    f0: jax.Array, start_ticks: jax.Array, spec: MelSpec, interpolated: bool, edges: Edges
) -> jax.Array:
    """(batch, frames) Hz -> (batch, frames, hop) cycles."""
    ticks = start_ticks[:, None] + jnp.cumsum(frame_ticks(f0, spec), axis=1)
    at_frame = to_cycles(ticks)[..., None]
    turn = (f0 * (spec.hop_length / spec.sample_rate))[..., None]
    samples = np.arange(spec.hop_length, dtype=np.float32)
    if not interpolated:
        return at_frame + turn * ((samples + 1) / spec.hop_length - 1)
    # The sum holds at each frame's centre, and the phase stands still beyond the outer centres.
    offset = (samples + 0.5) / spec.hop_length - 0.5
    leaving = jnp.pad(turn[:, 1:], [(0, 0), (0, 1), (0, 0)])
    arriving = jnp.pad(turn[:, 1:], [(0, 0), (1, 0), (0, 0)])
    if edges.clip:
        arriving = jnp.where((edges.positions(f0) == edges.clip[0])[..., None], 0, arriving)
    return at_frame + arriving * np.minimum(offset, 0) + leaving * np.maximum(offset, 0)


def harmonics(
    f0: jax.Array,
    noise: SourceNoise,
    start_ticks: jax.Array,
    spec: MelSpec,
    kind: SourceKind,
    edges: Edges,
    recording: jax.Array | None = None,
) -> jax.Array:
    """(batch, frames) Hz, 0 outside the clip -> (batch, frames * hop, HARMONICS)."""
    phase = fundamental_phase(f0, start_ticks, spec, kind == "interpolated", edges)
    phase = phase if recording is None else lock_phase(phase, recording)
    phase = phase[..., -1:] if kind == "stepped" else phase
    cycles = (phase - jnp.floor(phase))[..., None] * np.arange(1, HARMONICS + 1, dtype=np.float32)
    if kind == "held":
        cycles += noise.start_phase[:, None, None]
    sines = AMPLITUDE * phasor(2 * np.pi * wrap(cycles))[1]
    hiss = noise.samples.reshape(*f0.shape, spec.hop_length, HARMONICS)
    voiced = (f0 > VOICED_ABOVE_HZ)[..., None, None]
    mixed = jnp.where(voiced, sines + VOICED_NOISE * hiss, UNVOICED_NOISE * hiss)
    return mixed.reshape(noise.samples.shape)

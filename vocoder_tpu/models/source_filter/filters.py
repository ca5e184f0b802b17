"""The two filters, applied to their sources frame by frame in the STFT domain."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from vocoder_tpu.audio.mel import MelSpec
from vocoder_tpu.audio.stft import exact_matmul
from vocoder_tpu.kernels.fourier import Parts
from vocoder_tpu.kernels.sine import phasor
from vocoder_tpu.models.source_filter.bands import bands_to_bins, interpolation

KNOTS = 65  # Of a curve over frequency, evenly spaced.
CURVES = 3  # The pulses' gain, the noise's gain, and the pulses' phase.
MAX_LOG_GAIN = 20.0


@functools.cache
def response_matrices(spec: MelSpec) -> tuple[np.ndarray, np.ndarray]:
    """From band gains and a curve to each bin's log gain; from those and a curve to its phase."""
    bins = spec.fft_size // 2 + 1
    of_curve = interpolation(np.linspace(0, bins - 1, KNOTS), np.arange(bins))
    to_gain = np.concatenate([bands_to_bins(spec, hold_top=True), of_curve])
    # The minimum phase, as a vocal tract has, is linear in the log gain: fold the cepstrum.
    cepstra = np.fft.irfft(to_gain)[:, : bins - 1]
    minimum_phase = 2 * np.fft.rfft(cepstra, spec.fft_size).imag
    return to_gain, np.concatenate([minimum_phase, of_curve]).astype("f")


def filter_sources(
    pulses: Parts, noise: Parts, band_gains: jax.Array, curves: jax.Array, spec: MelSpec
) -> Parts:
    """The sum of both spectra. They share `band_gains`, and `curves` sets each apart."""
    to_gain, to_phase = response_matrices(spec)
    of_pulses, of_noise, of_phase = (
        curves[..., i * KNOTS : (i + 1) * KNOTS] for i in range(CURVES)
    )

    def response(matrix: np.ndarray, *more: jax.Array) -> jax.Array:
        return exact_matmul(jnp.concatenate([band_gains, *more], axis=-1), matrix)

    voiced, unvoiced = (
        jnp.exp(jnp.minimum(response(to_gain, curve), MAX_LOG_GAIN))
        for curve in (of_pulses, of_noise - 1)
    )
    cosine, sine = phasor(response(to_phase, of_pulses, of_phase))
    return (
        voiced * (pulses[0] * cosine - pulses[1] * sine) + unvoiced * noise[0],
        voiced * (pulses[0] * sine + pulses[1] * cosine) + unvoiced * noise[1],
    )

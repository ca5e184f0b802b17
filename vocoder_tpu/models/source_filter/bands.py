"""Between the bins of a spectrum and the bands of a mel, in natural logs of magnitudes."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from vocoder_tpu.audio.mel import MelSpec, band_corners, mel_filters
from vocoder_tpu.audio.stft import exact_matmul
from vocoder_tpu.kernels.fourier import Parts, magnitude

ENVELOPE_BANDS = 5


def log_bands(spectrum: Parts, spec: MelSpec) -> jax.Array:
    bins = magnitude(spectrum) if spec.power == 1 else magnitude(spectrum) ** spec.power
    return jnp.log(jnp.maximum(exact_matmul(bins, mel_filters(spec)), spec.floor)) / spec.power


def amplified(spectrum: Parts, log_gains: jax.Array, spec: MelSpec) -> Parts:
    """By a gain for each band. Bins above the top band are left alone."""
    gains = jnp.exp(exact_matmul(log_gains, bands_to_bins(spec, hold_top=False)))
    return spectrum[0] * gains, spectrum[1] * gains


@functools.cache
def bands_to_bins(spec: MelSpec, hold_top: bool) -> np.ndarray:
    """(bands, bins): linear interpolation between the bands' peaks."""
    corners, hz = band_corners(spec), np.fft.rfftfreq(spec.fft_size, 1 / spec.sample_rate)
    weights = interpolation(corners[1:-1], hz)
    return weights if hold_top else weights * (hz <= corners[-1])


def interpolation(knots: np.ndarray, places: np.ndarray) -> np.ndarray:
    """(knots, places), which holds the outer values beyond the ends."""
    return np.stack([np.interp(places, knots, row) for row in np.eye(len(knots))]).astype("f")


def envelope(bands: jax.Array) -> jax.Array:
    """Averages neighbouring bands, which leaves little of the harmonics."""
    index = np.arange(bands.shape[-1])
    near = np.abs(index[:, None] - index) <= ENVELOPE_BANDS // 2
    return jnp.log(exact_matmul(jnp.exp(bands), (near / near.sum(0)).astype("f")))


def smoothing_over(width_hz: jax.Array, spec: MelSpec) -> jax.Array:
    """(..., bands, bands): for each frame, Gaussian weights of that width. At 0, the identity."""
    peaks = band_corners(spec)[1:-1].astype("f")
    distances = (peaks[:, None] - peaks) / (width_hz[..., None, None] + 1)
    weights = jnp.exp(-(distances**2) / 2)
    return weights / weights.sum(-1, keepdims=True)


def smoothed(values: jax.Array, smoothing: jax.Array | None) -> jax.Array:
    return values if smoothing is None else jnp.sum(smoothing * values[..., None, :], axis=-1)

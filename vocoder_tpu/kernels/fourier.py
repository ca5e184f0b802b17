"""The real Fourier transform along the last axis, with a spectrum as (real, imaginary) parts.

A CPU or GPU runs an FFT. For a TPU, and in an export, it is a matrix product at full precision.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from vocoder_tpu.audio.stft import POWER_FLOOR, exact_matmul, hann, pad_samples, split_frames
from vocoder_tpu.kernels.target import current_target

Parts = tuple[jax.Array, jax.Array]
# Since 0.11, a large FFT on one of XLA's CPU threads waits for the others. If each has one, they
# wait for ever. One of up to this many samples stays on its own thread.
FFT_MAY_DEADLOCK, UNTHREADED_SAMPLES = jax.__version_info__ >= (0, 11), 32_767


def rfft(x: jax.Array) -> Parts:
    """(..., size) -> twice (..., size // 2 + 1). The size must be even."""
    if current_target() in ("cpu", "gpu"):
        return _by_fft(x)
    real, imaginary = _forward_matrices(x.shape[-1])
    return exact_matmul(x, real), exact_matmul(x, imaginary)


def irfft(real: jax.Array, imaginary: jax.Array) -> jax.Array:
    size = 2 * (real.shape[-1] - 1)
    if current_target() in ("cpu", "gpu"):
        return _in_pieces(jnp.fft.irfft, jax.lax.complex(real, imaginary), size)
    of_real, of_imaginary = ((m * _multiplicity(size) / size).T for m in _forward_matrices(size))
    return exact_matmul(real, of_real) + exact_matmul(imaginary, of_imaginary)


def centered_stft(audio: jax.Array, size: int) -> Parts:
    """(..., samples) -> twice (..., frames, bins), at a hop of a quarter, with reflected ends."""
    padded = pad_samples(audio, size // 2, "reflect")
    return rfft(split_frames(padded, size, size // 4, size) * hann(size))


def magnitude(spectrum: Parts, epsilon: float = POWER_FLOOR) -> jax.Array:
    return jnp.sqrt(spectrum[0] ** 2 + spectrum[1] ** 2 + epsilon)


@functools.cache
def _forward_matrices(size: int) -> tuple[np.ndarray, np.ndarray]:
    spectra = np.fft.rfft(np.eye(size))
    return spectra.real.astype(np.float32), spectra.imag.astype(np.float32)


def _multiplicity(size: int) -> np.ndarray:
    """How many bins of the full spectrum each bin stands for."""
    return np.pad(np.full(size // 2 - 1, 2, np.float32), 1, constant_values=1)


def _in_pieces(transform: Callable[[jax.Array], jax.Array], x: jax.Array, size: int) -> jax.Array:
    if not (FFT_MAY_DEADLOCK and current_target() == "cpu"):
        return transform(x)
    y = jax.lax.map(transform, x.reshape(-1, x.shape[-1]), batch_size=UNTHREADED_SAMPLES // size)
    return y.reshape(*x.shape[:-1], y.shape[-1])


@jax.custom_vjp
def _by_fft(x: jax.Array) -> Parts:
    spectrum = _in_pieces(jnp.fft.rfft, x, x.shape[-1])
    return spectrum.real, spectrum.imag


def _transpose(_: None, d_parts: Parts) -> tuple[jax.Array]:
    """A real transform, where JAX's own gradient takes a complex one of twice the work."""
    size = 2 * (d_parts[0].shape[-1] - 1)
    return (irfft(*(part * (size / _multiplicity(size)) for part in d_parts)),)


_by_fft.defvjp(lambda x: (_by_fft(x), None), _transpose)

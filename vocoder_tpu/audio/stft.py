"""Short-time Fourier transforms, for NumPy and JAX arrays alike.

On a device the transform is a real matrix product at full precision: that is what a TPU is fast
at, it keeps a batch sharded, and it exports to ONNX.
"""

import functools

import numpy as np

from vocoder_tpu.base import blas
from vocoder_tpu.base.arrays import Array, ceil_div

POWER_FLOOR = 1e-9  # Keeps the gradient of a magnitude finite in silence.


def exact_matmul(x: Array, matrix: np.ndarray) -> Array:
    """A float32 product. By default, a TPU would round both sides to bfloat16."""
    if isinstance(x, np.ndarray):
        return blas.matmul(x, matrix)
    return x.__array_namespace__().matmul(x, matrix, precision="highest")


def hann(length: int) -> np.ndarray:
    """The periodic Hann window."""
    return np.hanning(length + 1)[:-1].astype(np.float32)


@functools.cache
def fourier_basis(fft_size: int, window_length: int) -> np.ndarray:
    """Maps a frame to its windowed spectrum: the real parts, then the imaginary ones."""
    impulses = np.eye(window_length, fft_size, k=(fft_size - window_length) // 2)
    spectra = np.fft.rfft(impulses * hann(window_length)[:, None])
    return np.concatenate([spectra.real, spectra.imag], axis=1).astype(np.float32)


def pad_samples(audio: Array, amount: int, mode: str) -> Array:
    widths = [(0, 0)] * (audio.ndim - 1) + [(amount, amount)]
    return audio.__array_namespace__().pad(audio, widths, mode=mode)


def split_frames(audio: Array, fft_size: int, hop_length: int, window_length: int) -> Array:
    """(..., samples) -> (..., frames, window_length): what lies under each frame's window."""
    count = (audio.shape[-1] - fft_size) // hop_length + 1
    audio = audio[..., (fft_size - window_length) // 2 :]
    if isinstance(audio, np.ndarray):
        windows = np.lib.stride_tricks.sliding_window_view(audio, window_length, axis=-1)
        return windows[..., ::hop_length, :][..., :count, :]
    # Shifted copies, because a gather and its gradient are slow on every device.
    xp = audio.__array_namespace__()
    shifts = ceil_div(window_length, hop_length)
    audio = xp.pad(audio, [(0, 0)] * (audio.ndim - 1) + [(0, shifts * hop_length - window_length)])
    rows = count + shifts - 1
    hops = audio[..., : rows * hop_length].reshape(*audio.shape[:-1], rows, hop_length)
    shifted = [hops[..., shift : shift + count, :] for shift in range(shifts)]
    return xp.concatenate(shifted, axis=-1)[..., :window_length]


def stft(audio: Array, fft_size: int, hop_length: int, window_length: int) -> Array:
    """(..., samples) -> (..., frames, 2 * bins), real parts first. It adds no padding."""
    frames = split_frames(audio, fft_size, hop_length, window_length)
    return exact_matmul(frames, fourier_basis(fft_size, window_length))


def magnitudes(
    audio: Array, fft_size: int, hop_length: int, window_length: int, epsilon: float = POWER_FLOOR
) -> Array:
    """(..., samples) -> (..., frames, bins). It adds no padding."""
    if isinstance(audio, np.ndarray):
        frames = split_frames(audio, fft_size, hop_length, window_length)
        spectrum = np.fft.rfft(frames * hann(window_length), fft_size)
        real, imaginary = spectrum.real, spectrum.imag
    else:
        parts = stft(audio, fft_size, hop_length, window_length)
        real, imaginary = parts[..., : fft_size // 2 + 1], parts[..., fft_size // 2 + 1 :]
    return audio.__array_namespace__().sqrt(real**2 + imaginary**2 + epsilon)


def overlap_add(frames: Array, hop_length: int) -> Array:
    """(batch, frames, size) -> (batch, samples), filled with zeros to a whole number of hops."""
    xp, size = frames.__array_namespace__(), frames.shape[-1]
    shifts = ceil_div(size, hop_length)
    pieces = [frames[..., at : at + hop_length] for at in range(0, size, hop_length)]
    total: Array = sum(
        xp.pad(piece, [(0, 0), (shift, shifts - 1 - shift), (0, hop_length - piece.shape[-1])])
        for shift, piece in enumerate(pieces)
    )
    return total.reshape(total.shape[0], -1)


def inverse_stft(spectrum: Array, present: Array, hop_length: int) -> Array:
    """(batch, frames, 2 * bins) -> (batch, (frames - 1) * hop_length + fft_size).

    `present`, (batch, frames, 1), is 1 for the frames that count and 0 for the rest. The hop must
    divide the FFT size.
    """
    xp = spectrum.__array_namespace__()
    bins = spectrum.shape[-1] // 2
    fft_size = 2 * (bins - 1)
    window = hann(fft_size)
    basis = np.fft.irfft(np.concatenate([np.eye(bins), 1j * np.eye(bins)])) * window
    audio = overlap_add(exact_matmul(spectrum, basis.astype(np.float32)) * present, hop_length)
    return audio / xp.maximum(overlap_add(present * window**2, hop_length), 1e-11)

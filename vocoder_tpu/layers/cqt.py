"""The constant-Q transform, an octave at a time (Schörkhuber and Klapuri, 2010).

One bank of kernels covers the top octave. Each lower octave applies the same bank to the audio at
half the rate. The filters are those of BigVGAN's critic, which doubles the rate first.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from vocoder_tpu.audio.stft import exact_matmul, hann, split_frames
from vocoder_tpu.base.arrays import ceil_div
from vocoder_tpu.kernels.plain import plain
from vocoder_tpu.kernels.target import true_precision

LOWEST_HZ = 32.7  # C1
BLOCK = 128  # The samples that one row of a resampling's matrix product stands for.


def resample(audio: jax.Array, taps: np.ndarray, up: int, down: int) -> jax.Array:
    """Puts `up - 1` zeros after each sample, filters, and keeps every `down`th."""
    length, margin = audio.shape[1], len(taps) // 2
    size = BLOCK + 2 * margin
    tap = margin + down * np.arange(BLOCK * up // down) - up * (np.arange(size)[:, None] - margin)
    matrix = np.where((tap >= 0) & (tap < len(taps)), taps.take(tap, mode="clip"), 0)
    padded = jnp.pad(audio, [(0, 0), (margin, margin + -length % BLOCK)])
    blocks = exact_matmul(split_frames(padded, size, BLOCK, size), matrix.astype(np.float32))
    return blocks.reshape(len(audio), -1)[:, : length * up // down]


def doubling_filter() -> np.ndarray:
    """A sinc under a Hann window of six zero crossings, cut off just below the Nyquist rate."""
    crossings = 0.99 * np.arange(-12, 13) / 2
    return 0.99 * np.sinc(crossings) * np.cos(np.pi * crossings / 12) ** 2


@functools.cache
def halving_filter() -> np.ndarray:
    import scipy.signal  # Late, as it loads slowly.

    return scipy.signal.firwin2(256, [0, 0.5 / 1.001, 0.5 * 1.001, 1], [1, 1, 0, 0])


def kernel_lengths(hz: np.ndarray, bins: int, rate: int) -> np.ndarray:
    """In samples. Every kernel holds as many cycles as it takes to tell two bins apart."""
    return np.ceil(rate / hz / (2 ** (1 / bins) - 1)).astype(int)


def kernel_bank(hz: np.ndarray, rate: int, size: int) -> np.ndarray:
    """(size, 2 * bins): for each bin, the real and the imaginary part of a centred kernel."""
    bank = np.zeros((size, len(hz)), np.complex64)
    for i, length in enumerate(kernel_lengths(hz, len(hz), rate)):
        times, window = np.arange(length) - ceil_div(length, 2), hann(length)
        bank[times + size // 2, i] = (
            window / window.sum() * np.exp(-2j * np.pi * hz[i] / rate * times)
        )
    return bank.view(np.float32)


def constant_q(
    audio: jax.Array, sample_rate: int, hop: int, octaves: int, bins: int
) -> list[jax.Array]:
    """(batch, samples) -> (batch, frames, bins, 2) for each octave, from the lowest up.

    `hop` counts samples of the doubled rate, and `2 ** (octaves - 1)` must divide it.
    """
    rate, hz = 2 * sample_rate, LOWEST_HZ * 2 ** (np.arange(octaves * bins) / bins)
    lengths = kernel_lengths(hz, bins, rate).reshape(octaves, bins)
    size = 2 * hop * ceil_div(int(lengths[-1, 0]) + 1, 2 * hop)
    bank, spectra = kernel_bank(hz[-bins:], rate, size), []
    audio = resample(audio, doubling_filter(), 2, 1)
    frames = audio.shape[1] // hop + 1
    for octave in reversed(range(octaves)):
        # With a hop's samples as channels, the convolution has no stride.
        padded = jnp.pad(audio, [(0, 0), (size // 2, size // 2)])[:, : (frames - 1) * hop + size]
        rows, kernel = padded.reshape(len(audio), -1, hop), bank.reshape(-1, hop, 2 * bins)
        with true_precision(jnp.float32):
            parts = plain(rows, jnp.asarray(kernel), (1,), ((0, 0),), (1,))
        gains = np.sqrt(lengths[octave, :, None], dtype=np.float32)
        spectra.append(gains * parts.reshape(len(audio), frames, bins, 2))
        if octave:
            audio, hop = resample(audio, halving_filter(), 1, 2), hop // 2
    return spectra[::-1]

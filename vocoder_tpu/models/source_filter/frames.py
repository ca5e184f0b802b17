"""The STFT and its inverse, without padding, for a Hann window of four hops.

Audio is held as (batch, hops, hop), where a hop runs from one frame's centre to the next.
"""

import jax
import jax.numpy as jnp

from vocoder_tpu.audio.stft import hann
from vocoder_tpu.kernels.fourier import Parts, irfft, rfft
from vocoder_tpu.layers.convnext import shifted

OVERLAP = 4
WINDOW_POWER = 1.5  # The sum of the squared windows over any sample.


def spectrum_of(quarters: list[jax.Array], fft_size: int) -> Parts:
    """Of frames that are given as their four hops."""
    frames = jnp.concatenate(quarters, axis=-1)
    length = frames.shape[-1]
    return rfft(jnp.pad(frames * hann(length), [(0, 0), (0, 0), (0, fft_size - length)]))


def quarters_of(spectrum: Parts, hop: int) -> list[jax.Array]:
    """What each frame adds to its four hops."""
    frames = irfft(*spectrum)[..., : OVERLAP * hop] * (hann(OVERLAP * hop) / WINDOW_POWER)
    return [frames[..., i * hop : (i + 1) * hop] for i in range(OVERLAP)]


def stft(hops: jax.Array, fft_size: int) -> Parts:
    """Three frames fewer than there are hops."""
    return spectrum_of(shifted(hops, OVERLAP), fft_size)


def overlap_add(quarters: list[jax.Array]) -> jax.Array:
    """The hops that four frames cover: from the second frame's centre to the last but one's."""
    parts = [shifted(quarter, OVERLAP)[-1 - i] for i, quarter in enumerate(quarters)]
    return sum(parts[1:], parts[0])

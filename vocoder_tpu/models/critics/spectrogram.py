"""The multi-resolution spectrogram discriminator of UnivNet (Jang et al., 2021)."""

import dataclasses
from collections.abc import Iterator

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from vocoder_tpu.audio.stft import magnitudes, pad_samples, split_frames
from vocoder_tpu.base.errors import require
from vocoder_tpu.kernels.fourier import magnitude, rfft
from vocoder_tpu.layers.conv import Conv
from vocoder_tpu.models.critics.base import CRITICS, CriticFamily, Features, run_layers, scaled

SPECTROGRAM_WIDTH = 32
SPECTROGRAM_LAYERS = ((9, 1), (9, 2), (9, 2), (9, 2), (3, 1))  # Taps and stride, in frequency.


def spectrogram_layers(width: int, prefix: str = "") -> list[Conv]:
    return [
        Conv(
            scaled(SPECTROGRAM_WIDTH, width),
            (3, taps),
            (1, stride),
            padding=((1, 1), (taps // 2, taps // 2)),
            name=f"{prefix}conv_{i}",
        )
        for i, (taps, stride) in enumerate(SPECTROGRAM_LAYERS)
    ]


def hann_spectrogram(audio: jax.Array, fft_size: int, hop: int, window: int) -> jax.Array:
    return magnitudes(pad_samples(audio, fft_size // 2, "reflect"), fft_size, hop, window)


def bigvgan_spectrogram(audio: jax.Array, fft_size: int, hop: int, window: int) -> jax.Array:
    """Uncentred, under a rectangular window, and transposed, so that the layers stride in time."""
    padded = pad_samples(audio, (fft_size - hop) // 2, "reflect")
    frames = split_frames(padded, fft_size, hop, window)
    return magnitude(rfft(jnp.pad(frames, [(0, 0), (0, 0), (0, fft_size - window)]))).mT


class SpectrogramCritic(nn.Module):
    """Judges (batch, time, frequency) magnitudes."""

    width: int

    @nn.compact
    def __call__(self, spectrogram: jax.Array) -> Features:
        layers = spectrogram_layers(self.width)
        return run_layers(spectrogram[..., None], [*layers, Conv(1, (3, 3), name="head")])


@CRITICS.register("spectrogram")
@dataclasses.dataclass(frozen=True)
class MultiResolution(CriticFamily):
    resolutions: tuple[tuple[int, int, int], ...] = ()  # FFT size, hop and window.
    bigvgan_spectrograms: bool = False

    def __post_init__(self) -> None:
        require(
            all(
                isinstance(sizes, tuple)
                and len(sizes) == 3
                and 0 < sizes[1] <= sizes[2] <= sizes[0]
                for sizes in self.resolutions
            ),
            "Each of critics.resolutions must be (FFT size, hop, window): hop <= window <= FFT.",
        )
        require(
            not (self.bigvgan_spectrograms and any(sizes[0] % 2 for sizes in self.resolutions)),
            "With critics.bigvgan_spectrograms, the FFT sizes of critics.resolutions must be even.",
        )

    def __len__(self) -> int:
        return len(self.resolutions)

    def judge(self, audio: jax.Array, sample_rate: int, dtype: DTypeLike) -> Iterator[Features]:
        transform = bigvgan_spectrogram if self.bigvgan_spectrograms else hann_spectrogram
        for i, sizes in enumerate(self.resolutions):
            spectrogram = transform(audio, *sizes).astype(dtype)
            yield SpectrogramCritic(self.width, name=f"spectrogram_{i}")(spectrogram)

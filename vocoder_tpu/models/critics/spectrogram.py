"""The multi-resolution spectrogram discriminator of UnivNet (Jang et al., 2021)."""

import dataclasses
from collections.abc import Iterator

import flax.linen as nn
import jax
from jax.typing import DTypeLike

from vocoder_tpu.audio.stft import magnitudes, pad_samples
from vocoder_tpu.base.errors import require
from vocoder_tpu.layers.conv import Conv
from vocoder_tpu.models.critics.base import (
    CRITICS,
    CriticFamily,
    Features,
    run_layers,
    scaled,
)

SPECTROGRAM_WIDTH = 32
SPECTROGRAM_LAYERS = ((9, 1), (9, 2), (9, 2), (9, 2), (3, 1))  # Taps and stride, in frequency.


class SpectrogramCritic(nn.Module):
    """Judges (batch, time, frequency) magnitudes."""

    width: int

    @nn.compact
    def __call__(self, spectrogram: jax.Array) -> Features:
        layers = [
            Conv(
                scaled(SPECTROGRAM_WIDTH, self.width),
                (3, taps),
                (1, stride),
                padding=((1, 1), (taps // 2, taps // 2)),
                name=f"conv_{i}",
            )
            for i, (taps, stride) in enumerate(SPECTROGRAM_LAYERS)
        ]
        return run_layers(spectrogram[..., None], [*layers, Conv(1, (3, 3), name="head")])


@CRITICS.register("spectrogram")
@dataclasses.dataclass(frozen=True)
class MultiResolution(CriticFamily):
    resolutions: tuple[tuple[int, int, int], ...] = ()  # FFT size, hop and window.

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

    def __len__(self) -> int:
        return len(self.resolutions)

    def judge(self, audio: jax.Array, dtype: DTypeLike) -> Iterator[Features]:
        for i, (fft_size, hop, window) in enumerate(self.resolutions):
            padded = pad_samples(audio, fft_size // 2, "reflect")
            spectrogram = magnitudes(padded, fft_size, hop, window).astype(dtype)
            yield SpectrogramCritic(self.width, name=f"spectrogram_{i}")(spectrogram)

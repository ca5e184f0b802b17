"""The multi-band complex spectrogram discriminator (Kumar et al., 2023), of Vocos and BigVGAN."""

import dataclasses
import itertools
from collections.abc import Iterator

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from vocoder_tpu.audio.mel import MAX_FFT_SIZE
from vocoder_tpu.base.errors import require, require_positive
from vocoder_tpu.kernels.fourier import centered_stft
from vocoder_tpu.layers.activations import LEAK
from vocoder_tpu.layers.conv import Conv
from vocoder_tpu.models.critics.base import CRITICS, CriticFamily, Features
from vocoder_tpu.models.critics.spectrogram import spectrogram_layers

BAND_EDGES = (0, 0.1, 0.25, 0.5, 0.75, 1)  # As shares of the bins.
LEAST_FFT_SIZE = 20  # The first band then has one bin.
PEAK = 0.8


class BandCritic(nn.Module):
    """Judges (batch, time, frequency, 2) parts of a spectrum, with its own layers for each band."""

    width: int

    @nn.compact
    def __call__(self, spectrum: jax.Array) -> Features:
        edges = [int(share * spectrum.shape[2]) for share in BAND_EDGES]
        features, bands = [], []
        for band, (low, high) in enumerate(itertools.pairwise(edges)):
            x, outputs = spectrum[:, :, low:high], []
            for layer in spectrogram_layers(self.width, f"band_{band}_"):
                x = nn.leaky_relu(layer(x), LEAK)
                outputs.append(x)
            features += outputs[1:]
            bands.append(x)
        return [*features, Conv(1, (3, 3), name="head")(jnp.concatenate(bands, axis=2))]


def at_one_level(audio: jax.Array) -> jax.Array:
    """Without its mean, and with a fixed peak."""
    audio = audio - audio.mean(-1, keepdims=True)
    return PEAK * audio / (jnp.abs(audio).max(-1, keepdims=True) + 1e-9)


@CRITICS.register("bands")
@dataclasses.dataclass(frozen=True)
class MultiBand(CriticFamily):
    band_fft_sizes: tuple[int, ...] = ()
    band_weight: float = 1.0

    def __post_init__(self) -> None:
        require_positive(self, "band_weight", prefix="critics.")
        require(
            all(
                isinstance(size, int) and LEAST_FFT_SIZE <= size <= MAX_FFT_SIZE and size % 4 == 0
                for size in self.band_fft_sizes
            ),
            f"critics.band_fft_sizes is {self.band_fft_sizes}, but each must be a multiple of 4, "
            f"from {LEAST_FFT_SIZE} to {MAX_FFT_SIZE}.",
        )

    def __len__(self) -> int:
        return len(self.band_fft_sizes)

    @property
    def weight(self) -> float:
        return self.band_weight

    def judge(self, audio: jax.Array, sample_rate: int, dtype: DTypeLike) -> Iterator[Features]:
        for i, size in enumerate(self.band_fft_sizes):
            spectrum = jnp.stack(centered_stft(at_one_level(audio), size), axis=-1)
            yield BandCritic(self.width, name=f"bands_{i}")(spectrum.astype(dtype))

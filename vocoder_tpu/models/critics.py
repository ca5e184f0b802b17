"""The period, scale and spectrogram critics."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from vocoder_tpu.audio.stft import magnitudes, pad_samples
from vocoder_tpu.errors import require, require_positive
from vocoder_tpu.layers.conv import Conv, Norm
from vocoder_tpu.layers.surround import leaky_relu

# One critic's output from every layer. The last holds its scores. The first axis is the batch,
# or for a period critic each example's columns, side by side.
Features = list[jax.Array]

FULL_WIDTH = 1024
PERIOD_WIDTHS = (32, 128, 512, 1024, 1024)
SCALE_LAYERS = (  # Width, taps, stride, groups.
    (128, 15, 1, 1),
    (128, 41, 2, 4),
    (256, 41, 2, 16),
    (512, 41, 4, 16),
    (1024, 41, 4, 16),
    (1024, 41, 1, 16),
    (1024, 5, 1, 1),
)
SPECTROGRAM_WIDTH = 32
SPECTROGRAM_LAYERS = ((9, 1), (9, 2), (9, 2), (9, 2), (3, 1))  # Taps and stride, in frequency.


def scaled(channels: int, width: int) -> int:
    return max(channels * width // FULL_WIDTH, 4)


def run_layers(x: jax.Array, layers: list[Conv]) -> Features:
    features = []
    for layer in layers[:-1]:
        x = leaky_relu(layer(x))
        features.append(x)
    return [*features, layers[-1](x)]


class PeriodCritic(nn.Module):
    """Judges the samples that lie `period` apart."""

    period: int
    last_stride: int
    width: int

    @nn.compact
    def __call__(self, audio: jax.Array) -> Features:
        audio = jnp.pad(audio, [(0, 0), (0, -audio.shape[1] % self.period)])
        columns = audio.reshape(len(audio), -1, self.period).swapaxes(1, 2)
        layers = [
            Conv(scaled(channels, self.width), 5, stride, name=f"conv_{i}")
            for i, (channels, stride) in enumerate(
                zip(PERIOD_WIDTHS, (3, 3, 3, 3, self.last_stride))
            )
        ]
        x = columns.reshape(len(audio) * self.period, -1, 1)
        return run_layers(x, [*layers, Conv(1, 3, name="head")])


class ScaleCritic(nn.Module):
    """Judges the waveform with wide, grouped convolutions."""

    norm: Norm
    width: int

    @nn.compact
    def __call__(self, audio: jax.Array) -> Features:
        layers, inputs = [], 1
        for i, (channels, taps, stride, groups) in enumerate(SCALE_LAYERS):
            channels = scaled(channels, self.width)
            groups = math.gcd(max(groups * self.width // FULL_WIDTH, 1), inputs, channels)
            layers.append(
                Conv(channels, taps, stride, groups=groups, norm=self.norm, name=f"conv_{i}")
            )
            inputs = channels
        return run_layers(audio[..., None], [*layers, Conv(1, 3, norm=self.norm, name="head")])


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


def halve_rate(audio: jax.Array) -> jax.Array:
    """Averages windows of four samples, counting only the real ones at the ends."""
    return nn.avg_pool(audio[..., None], (4,), (2,), "SAME", count_include_pad=False)[..., 0]


class Critics(nn.Module):
    """Every critic of a recipe: periods, then scales, then spectrograms."""

    periods: tuple[int, ...] = (2, 3, 5, 7, 11)
    last_period_stride: int = 3
    scales: int = 3
    resolutions: tuple[tuple[int, int, int], ...] = ()  # FFT size, hop and window.
    width: int = FULL_WIDTH  # Of the widest layers. The others shrink in proportion.
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, audio: jax.Array) -> list[Features]:
        """Takes (batch, samples) in float32."""
        outputs = []
        for period in self.periods:
            critic = PeriodCritic(
                period, self.last_period_stride, self.width, name=f"period_{period}"
            )
            outputs.append(critic(audio.astype(self.dtype)))
        pooled = audio
        for scale in range(self.scales):
            pooled = halve_rate(pooled) if scale else pooled
            norm: Norm = "weight" if scale else "spectral"
            outputs.append(
                ScaleCritic(norm, self.width, name=f"scale_{scale}")(pooled.astype(self.dtype))
            )
        for i, (fft_size, hop, window) in enumerate(self.resolutions):
            padded = pad_samples(audio, fft_size // 2, "reflect")
            spectrogram = magnitudes(padded, fft_size, hop, window).astype(self.dtype)
            outputs.append(SpectrogramCritic(self.width, name=f"spectrogram_{i}")(spectrogram))
        return outputs

    def __post_init__(self) -> None:
        require_positive(self, "periods", "last_period_stride", "width", prefix="critics.")
        require(
            self.periods or self.scales > 0 or self.resolutions,
            "critics has no periods, scales or resolutions. To train without critics, set "
            "critic_start_step to num_steps.",
        )
        require(len(set(self.periods)) == len(self.periods), "critics.periods has a repeat.")
        require(
            all(
                isinstance(sizes, tuple)
                and len(sizes) == 3
                and 0 < sizes[1] <= sizes[2] <= sizes[0]
                for sizes in self.resolutions
            ),
            "Each of critics.resolutions must be (FFT size, hop, window): hop <= window <= FFT.",
        )
        super().__post_init__()

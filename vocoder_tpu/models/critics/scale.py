"""The multi-scale discriminator of MelGAN (Kumar et al., 2019), as HiFi-GAN builds it."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Literal

import flax.linen as nn
import jax
from jax.typing import DTypeLike

from vocoder_tpu.base.errors import require
from vocoder_tpu.layers.conv import Conv, Norm, Padding
from vocoder_tpu.models.critics.base import (
    CRITICS,
    FULL_WIDTH,
    CriticFamily,
    Features,
    run_layers,
    scaled,
)

SCALE_LAYERS = (  # Width, taps, stride, groups.
    (128, 15, 1, 1),
    (128, 41, 2, 4),
    (256, 41, 2, 16),
    (512, 41, 4, 16),
    (1024, 41, 4, 16),
    (1024, 41, 1, 16),
    (1024, 5, 1, 1),
)


class ScaleCritic(nn.Module):
    """Judges the waveform with wide, grouped convolutions."""

    norm: Norm
    width: int
    torch_padding: bool

    @nn.compact
    def __call__(self, audio: jax.Array) -> Features:
        layers, inputs = [], 1
        for i, (channels, taps, stride, groups) in enumerate(SCALE_LAYERS):
            channels = scaled(channels, self.width)
            groups = math.gcd(max(groups * self.width // FULL_WIDTH, 1), inputs, channels)
            padding: Padding | Literal["SAME"] = (
                ((taps // 2, taps // 2),) if self.torch_padding else "SAME"
            )
            layers.append(
                Conv(channels, taps, stride, 1, groups, padding, self.norm, name=f"conv_{i}")
            )
            inputs = channels
        return run_layers(audio[..., None], [*layers, Conv(1, 3, norm=self.norm, name="head")])


def halve_rate(audio: jax.Array, torch_padding: bool) -> jax.Array:
    """Averages windows of four samples. Only PyTorch's counts the zeros beyond the ends."""
    padding = ((2, 2),) if torch_padding else "SAME"
    return nn.avg_pool(audio[..., None], (4,), (2,), padding, torch_padding)[..., 0]


@CRITICS.register("scale")
@dataclasses.dataclass(frozen=True)
class MultiScale(CriticFamily):
    scales: int = 0  # Each after the first hears the audio at half the rate of the one before.
    torch_scale_padding: bool = False  # As in PyTorch code: layers and pooling pad both ends alike.

    def __post_init__(self) -> None:
        require(self.scales >= 0, f"critics.scales is {self.scales}: it must be 0 or more.")

    def __len__(self) -> int:
        return self.scales

    def judge(self, audio: jax.Array, sample_rate: int, dtype: DTypeLike) -> Iterator[Features]:
        for scale in range(self.scales):
            audio = halve_rate(audio, self.torch_scale_padding) if scale else audio
            norm: Norm = "weight" if scale else "spectral"
            critic = ScaleCritic(norm, self.width, self.torch_scale_padding, name=f"scale_{scale}")
            yield critic(audio.astype(dtype))

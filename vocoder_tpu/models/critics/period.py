"""HiFi-GAN's multi-period discriminator (Kong et al., 2020)."""

import dataclasses
from collections.abc import Iterator

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from vocoder_tpu.base.errors import require, require_positive
from vocoder_tpu.layers.conv import Conv
from vocoder_tpu.models.critics.base import (
    CRITICS,
    CriticFamily,
    Features,
    run_layers,
    scaled,
)

PERIOD_WIDTHS = (32, 128, 512, 1024, 1024)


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


@CRITICS.register("period")
@dataclasses.dataclass(frozen=True)
class MultiPeriod(CriticFamily):
    periods: tuple[int, ...] = ()
    last_period_stride: int = 3  # Of the fifth layer. HiFi-GAN's authors have 1.

    def __post_init__(self) -> None:
        require_positive(self, "periods", "last_period_stride", "width", prefix="critics.")
        require(len(set(self.periods)) == len(self.periods), "critics.periods has a repeat.")

    def __len__(self) -> int:
        return len(self.periods)

    def judge(self, audio: jax.Array, dtype: DTypeLike) -> Iterator[Features]:
        for period in self.periods:
            critic = PeriodCritic(
                period, self.last_period_stride, self.width, name=f"period_{period}"
            )
            yield critic(audio.astype(dtype))

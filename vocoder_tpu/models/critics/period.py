"""HiFi-GAN's multi-period discriminator (Kong et al., 2020)."""

import dataclasses
from collections.abc import Iterator
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from vocoder_tpu.base.errors import require, require_positive
from vocoder_tpu.layers.conv import Conv, Padding
from vocoder_tpu.models.critics.base import CRITICS, CriticFamily, Features, run_layers, scaled

PERIOD_WIDTHS = (32, 128, 512, 1024, 1024)


class PeriodCritic(nn.Module):
    """Judges the samples that lie `period` apart."""

    period: int
    last_stride: int
    width: int
    torch_padding: bool

    @nn.compact
    def __call__(self, audio: jax.Array) -> Features:
        mode = "reflect" if self.torch_padding else "constant"
        padding: Padding | Literal["SAME"] = ((2, 2),) if self.torch_padding else "SAME"
        audio = jnp.pad(audio, [(0, 0), (0, -audio.shape[1] % self.period)], mode)
        columns = audio.reshape(len(audio), -1, self.period).swapaxes(1, 2)
        layers = [
            Conv(scaled(channels, self.width), 5, stride, padding=padding, name=f"conv_{i}")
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
    # As in PyTorch code: the last row is filled by reflection, and each layer pads both ends alike.
    torch_period_padding: bool = False
    first_period_feature: int = 0  # Feature matching leaves out the layers before it.
    period_weight: float = 1.0

    def __post_init__(self) -> None:
        require_positive(self, "periods", "last_period_stride", "width", prefix="critics.")
        require(len(set(self.periods)) == len(self.periods), "critics.periods has a repeat.")
        require_positive(self, "period_weight", prefix="critics.")
        require(
            0 <= self.first_period_feature <= len(PERIOD_WIDTHS),
            f"critics.first_period_feature must lie from 0 to {len(PERIOD_WIDTHS)}.",
        )

    @property
    def weight(self) -> float:
        return self.period_weight

    def __len__(self) -> int:
        return len(self.periods)

    def judge(self, audio: jax.Array, sample_rate: int, dtype: DTypeLike) -> Iterator[Features]:
        for period in self.periods:
            critic = PeriodCritic(
                period,
                self.last_period_stride,
                self.width,
                self.torch_period_padding,
                name=f"period_{period}",
            )
            yield critic(audio.astype(dtype))[self.first_period_feature :]

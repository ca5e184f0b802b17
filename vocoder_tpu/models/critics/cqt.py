"""The multi-scale sub-band CQT discriminator (Gu et al., 2024), as BigVGAN-v2 builds it."""

import dataclasses
import math
from collections.abc import Iterator

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from vocoder_tpu.base.errors import require
from vocoder_tpu.layers.activations import LEAK
from vocoder_tpu.layers.conv import Conv
from vocoder_tpu.layers.cqt import LOWEST_HZ, constant_q
from vocoder_tpu.models.critics.base import CRITICS, CriticFamily, Features, scaled

CQT_WIDTH = 128
# Taps and stride in frequency, and dilation in time.
CQT_LAYERS = ((9, 1, 1), (9, 2, 1), (9, 2, 2), (9, 2, 4), (3, 1, 1))


def dilated_in_time(layer: Conv, x: jax.Array, dilation: int) -> jax.Array:
    """A dilated layer is a plain one on each phase, so the phases pass for more examples."""
    batch, frames, *rest = x.shape
    x = jnp.pad(x, [(0, 0), (0, -frames % dilation), (0, 0), (0, 0)])
    phases = x.reshape(batch, -1, dilation, *rest).swapaxes(1, 2)
    y = layer(phases.reshape(batch * dilation, -1, *rest))
    y = y.reshape(batch, dilation, *y.shape[1:]).swapaxes(1, 2)
    return y.reshape(batch, -1, *y.shape[3:])[:, :frames]


class CqtCritic(nn.Module):
    """Judges (batch, time, frequency, 2) parts of each octave."""

    width: int

    @nn.compact
    def __call__(self, octaves: list[jax.Array]) -> Features:
        # Octaves come from different rates, so a layer for each lines them up.
        aligned = [Conv(2, (3, 9), norm=None, name=f"octave_{i}")(x) for i, x in enumerate(octaves)]
        x, features = jnp.concatenate(aligned, axis=2), []
        for i, (taps, stride, dilation) in enumerate(CQT_LAYERS):
            layer = Conv(
                scaled(CQT_WIDTH, self.width),
                (3, taps),
                (1, stride),
                padding=((1, 1), (taps // 2, taps // 2)),
                norm="weight" if i else None,
                name=f"conv_{i}",
            )
            x = nn.leaky_relu(dilated_in_time(layer, x, dilation), LEAK)
            features.append(x)
        return [*features, Conv(1, (3, 3), name="head")(x)]


@CRITICS.register("cqt")
@dataclasses.dataclass(frozen=True)
class MultiScaleCqt(CriticFamily):
    # The hop, at twice the sample rate; the octaves, from 32.7 Hz up; and the bins in each.
    cqt_resolutions: tuple[tuple[int, int, int], ...] = ()

    def __post_init__(self) -> None:
        require(
            all(
                isinstance(sizes, tuple)
                and len(sizes) == 3
                and min(sizes) > 0
                and sizes[1] <= sizes[0].bit_length()
                and sizes[0] % 2 ** (sizes[1] - 1) == 0
                for sizes in self.cqt_resolutions
            ),
            "Each of critics.cqt_resolutions must be (hop, octaves, bins in an octave), with a "
            "hop that 2 ** (octaves - 1) divides.",
        )

    def __len__(self) -> int:
        return len(self.cqt_resolutions)

    def check_rate(self, sample_rate: int) -> None:
        most = math.floor(math.log2(sample_rate / LOWEST_HZ))
        fewer = tuple((hop, min(each, most), bins) for hop, each, bins in self.cqt_resolutions)
        require(
            fewer == self.cqt_resolutions,
            f"critics.cqt_resolutions has more octaves than the {most} that mel.sample_rate "
            f"{sample_rate} holds. The nearest that works is {fewer}.",
        )

    def judge(self, audio: jax.Array, sample_rate: int, dtype: DTypeLike) -> Iterator[Features]:
        for i, sizes in enumerate(self.cqt_resolutions):
            octaves = [x.astype(dtype) for x in constant_q(audio, sample_rate, *sizes)]
            yield CqtCritic(self.width, name=f"cqt_{i}")(octaves)

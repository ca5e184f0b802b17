"""What a family of critics provides, and the parts that the families share."""

import dataclasses
from collections.abc import Iterator

import flax.linen as nn
import jax
from jax.typing import DTypeLike

from vocoder_tpu.base.registry import Registry
from vocoder_tpu.layers.activations import LEAK
from vocoder_tpu.layers.conv import Conv

# One critic's output from every layer. The last holds its scores. The first axis is the batch,
# or for a period critic each example's columns, side by side.
Features = list[jax.Array]

FULL_WIDTH = 1024


@dataclasses.dataclass(frozen=True)
class CriticFamily:
    """Critics of one design, such as the multi-period discriminator's five.

    Its fields are those of the config's `critics` section that it reads. With their defaults it
    has no members, so a new family changes no earlier recipe.
    """

    width: int = FULL_WIDTH  # Of the widest layers of any family. The rest shrink in proportion.

    def __len__(self) -> int:
        """How many critics it has."""
        raise NotImplementedError

    @property
    def weight(self) -> float:
        """Multiplies each of its critics' terms, in every adversarial loss."""
        return 1.0

    def check_rate(self, sample_rate: int) -> None:
        """Refuses audio of a rate that it cannot judge."""

    def judge(self, audio: jax.Array, sample_rate: int, dtype: DTypeLike) -> Iterator[Features]:
        """Makes each critic, under a name of its own, and runs it on float32 (batch, samples)."""
        raise NotImplementedError


CRITICS: Registry[type[CriticFamily]] = Registry("critic", "vocoder_tpu.models.critics")


def scaled(channels: int, width: int) -> int:
    return max(channels * width // FULL_WIDTH, 4)


def run_layers(x: jax.Array, layers: list[Conv]) -> Features:
    features = []
    for layer in layers[:-1]:
        x = nn.leaky_relu(layer(x), LEAK)
        features.append(x)
    return [*features, layers[-1](x)]

"""The shape of training data, and how it is varied."""

import dataclasses
from typing import Any, NamedTuple

from vocoder_tpu.base.errors import require


@dataclasses.dataclass(frozen=True)
class Augmentation:
    max_speed: float = 1.0  # Slices are played up to this many times faster, or slower.
    max_gain_db: float = 0.0  # And up to this much louder, or quieter.
    blurred_share: float = 0.0  # Of the mels, smoothed as an acoustic model's are.

    def __post_init__(self) -> None:
        require(1 <= self.max_speed <= 2, "augmentation.max_speed must lie from 1 to 2.")
        require(0 <= self.max_gain_db <= 40, "augmentation.max_gain_db must lie from 0 to 40.")
        require(0 <= self.blurred_share <= 1, "augmentation.blurred_share must lie from 0 to 1.")

    def __bool__(self) -> bool:
        return self != Augmentation()


NO_AUGMENTATION = Augmentation()


@dataclasses.dataclass(frozen=True)
class SliceShape:
    frames: int  # Of audio.
    context: int = 0  # Further frames of mel on each side.
    f0: bool = False


class Batch(NamedTuple):
    mel: Any  # (batch, context + frames + context, bands)
    audio: Any  # (batch, frames * hop)
    f0: Any = None  # (batch, frames), in Hz, 0 where unvoiced.

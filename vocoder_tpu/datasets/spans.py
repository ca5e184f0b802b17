"""Runs of frames in clips, and which of them are held out."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np


@dataclasses.dataclass(frozen=True)
class Span:
    """Some consecutive frames of a clip."""

    clip: int
    start: int
    stop: int


@dataclasses.dataclass(frozen=True, eq=False)
class Spans(Sequence[Span]):
    """As arrays, since a corpus may have millions."""

    clips: np.ndarray
    starts: np.ndarray
    stops: np.ndarray

    @classmethod
    def of(cls, spans: Sequence[Span]) -> "Spans":
        if isinstance(spans, Spans):
            return spans
        return cls(*np.array([(span.clip, span.start, span.stop) for span in spans]).T)

    def __len__(self) -> int:
        return len(self.clips)

    def __getitem__(self, index: Any) -> Any:
        fields = self.clips[index], self.starts[index], self.stops[index]
        return Spans(*fields) if isinstance(index, slice) else Span(*map(int, fields))


@dataclasses.dataclass(frozen=True)
class Split:
    held_out: list[tuple[int, int, int]]  # The fields of each span.
    cuts: list[tuple[int, int]]  # A clip, and the frame at which training on it stops.

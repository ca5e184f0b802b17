"""What preparing asks of audio files, or of a TFDS dataset."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np

TFDS_PREFIX = "tfds:"


class Recording(Protocol):
    @property
    def name(self) -> str: ...

    def downloaded(self) -> AbstractContextManager["Recording"]:
        """The same recording, with no download left to do."""

    def decode(self, sample_rate: int) -> Iterator[np.ndarray]:
        """Mono float32, in blocks. Raises `UnusableAudio`."""

    def digest(self) -> str:
        """Of the content, so the same on every machine."""


class Group(Protocol):
    """Recordings that make one part of a corpus. It can be pickled, and holds no audio."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[Recording]: ...


class Source(Protocol):
    @property
    def label(self) -> str: ...

    def stamp(self) -> Any:
        """Cheap to get, and different whenever the recordings may be."""

    def groups(self) -> Sequence[Group]:
        """All the recordings. One stamp always gives the same groups, in the same order."""

"""A prepared corpus, in whatever format: its clips, each stored as consecutive blocks of frames.

So reading a slice costs the same in any recording and any corpus, and one corpus serves every
segment length.
"""

import abc
import dataclasses
import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from etils import epath

from vocoder_tpu.audio.slicing import padded_slice
from vocoder_tpu.base.arrays import ceil_div
from vocoder_tpu.base.errors import Unavailable
from vocoder_tpu.datasets.batch import Batch
from vocoder_tpu.datasets.blocks import BLOCK_FRAMES, BlockFormat
from vocoder_tpu.datasets.spans import Span, Split

INDEX_FILE = "corpus.json"  # Written last: a corpus without it is unfinished.
UNPACKED_FILE = "unpacked.txt"  # The same, in a folder of downloaded recordings.
CHECKED_FILE = "checked.txt"  # Stands for its files as they were when last known whole.


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


@dataclasses.dataclass(frozen=True)
class Entry:
    """What an index says of one recording."""

    name: str
    frames: int = 0
    digest: str = ""
    unusable: str = ""  # The cause, if it was skipped.


@dataclasses.dataclass(frozen=True)
class Index:
    names: list[str]
    frames: list[int]
    digests: list[str]
    skipped: dict[str, str]  # Name, and why.

    @classmethod
    def of(cls, entries: Sequence[Entry]) -> "Index":
        kept = [entry for entry in entries if not entry.unusable]
        return cls(
            names=[entry.name for entry in kept],
            frames=[entry.frames for entry in kept],
            digests=[entry.digest for entry in kept],
            skipped={entry.name: entry.unusable for entry in entries if entry.unusable},
        )

    @classmethod
    def joined(cls, parts: Sequence["Index"]) -> "Index":
        return cls(
            names=[name for part in parts for name in part.names],
            frames=[frames for part in parts for frames in part.frames],
            digests=[each for part in parts for each in part.digests],
            skipped={name: cause for part in parts for name, cause in part.skipped.items()},
        )

    @property
    def blocks(self) -> int:
        return sum(ceil_div(frames, BLOCK_FRAMES) for frames in self.frames)

    def identity(self) -> dict[str, Any]:
        return {"recordings": len(self.names), "content": digest([self.names, self.digests])}


class Corpus(abc.ABC):
    index: Index  # Slow to read for a large corpus. Training needs only what follows.
    identity: dict[str, Any]  # The same for the same batches, wherever the recordings are kept.
    skipped: dict[str, str]
    has_given_mels: bool
    split: Split | None = None  # If it was chosen when the corpus was prepared.
    valid_clips = 0  # That many, at the end, are the user's own held-out set.

    def __init__(self, folder: epath.Path, form: BlockFormat, frames: list[int]) -> None:
        self.folder, self.form, self.spec, self.frames = folder, form, form.spec, np.array(frames)
        # Of each clip, and then the number of blocks.
        self.first_blocks = np.append(0, np.cumsum(ceil_div(self.frames, BLOCK_FRAMES)))

    @abc.abstractmethod
    def examples(self, blocks: range) -> list[bytes]:
        """Each serialized, and checked against its checksum."""

    def name_of(self, clip: int) -> str:
        return self.index.names[clip]

    def damage(self, error: Exception) -> Unavailable:
        return Unavailable(
            f"The prepared corpus in {self.folder} is damaged ({error}). Run the same command "
            "again, and it will be prepared anew."
        )

    def blocks_of(self, span: Span) -> range:
        first = int(self.first_blocks[span.clip])
        return range(first + span.start // BLOCK_FRAMES, first + ceil_div(span.stop, BLOCK_FRAMES))

    def read(
        self,
        span: Span,
        start: int,
        frames: int,
        context: int = 0,
        fetched: Mapping[int, bytes] | None = None,
    ) -> Batch:
        """One example, from frame `start` of the span's clip. Beyond the span is silence.

        `fetched`, if given, holds the `examples` of its blocks.
        """
        low, high = max(start - context, span.start), min(start + frames + context, span.stop)
        blocks = self.blocks_of(Span(span.clip, low, high))
        examples = [fetched[block] for block in blocks] if fetched else self.examples(blocks)
        parsed = [self.form.parse(example) for example in examples]

        def cut(name: str, first: int, count: int, fill: float) -> np.ndarray:
            values = np.concatenate([block[name] for block in parsed])
            rows = values.reshape(len(blocks) * BLOCK_FRAMES, -1)
            return padded_slice(rows[low % BLOCK_FRAMES :][: high - low], first - low, count, fill)

        return Batch(
            mel=cut("mel", start - context, frames + 2 * context, self.spec.silence),
            audio=cut("audio", start, frames, 0).ravel(),
            f0=cut("f0", start, frames, 0).ravel() if self.form.f0 else None,
        )

    def read_span(self, span: Span) -> Batch:
        return self.read(span, span.start, span.stop - span.start)

"""A prepared corpus on a disk or in a bucket: a TFDS dataset of blocks, made in parts.

A part is a shard of blocks, and then an index of its recordings, which marks it as finished.
"""

import contextlib
import dataclasses
import functools
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from etils import epath

from vocoder_tpu.base.errors import BucketFailure, Refusal
from vocoder_tpu.base.progress import PROGRESS
from vocoder_tpu.datasets.blocks import BLOCK_FRAMES, BlockFormat, unframed
from vocoder_tpu.datasets.corpus import CHECKED_FILE, INDEX_FILE, Corpus, Index, digest
from vocoder_tpu.datasets.offline_tfds import tfds
from vocoder_tpu.datasets.spans import Span, Split
from vocoder_tpu.storage.files import (
    REQUESTS_AT_ONCE,
    is_remote,
    list_files,
    read_bytes,
    write_whole,
)
from vocoder_tpu.storage.versioned import read_json, write_json

__all__ = ["Corpus", "Span"]

FORMAT_VERSION = 2
TFDS_VERSION = f"{FORMAT_VERSION}.0.0"
CHECKED_BLOCKS = 256  # At a time.


@dataclasses.dataclass(frozen=True)
class Manifest:
    """All that training needs to start. The recordings' names stay in the parts' indexes."""

    shard_name: str  # The folder may be renamed.
    mel: str
    f0: bool
    exact: bool
    given_mels: bool
    identity: dict[str, Any]
    skipped: dict[str, str]
    valid_clips: int
    split: dict[str, Any]
    part_clips: list[int]
    frames: list[int]


@dataclasses.dataclass(frozen=True)
class Layout:
    """Where a corpus's parts lie, and what their records hold."""

    folder: epath.Path
    name: str
    parts: int
    form: BlockFormat

    def shard(self, part: int) -> str:
        digits = max(5, len(str(self.parts)))
        return (
            f"{self.folder}/{self.name}-train.tfrecord-{part:0{digits}}-of-{self.parts:0{digits}}"
        )

    def index_file(self, part: int) -> epath.Path:
        return self.folder / f"part-{part:05}.json"

    def read_index(self, part: int) -> Index:
        return Index(**read_json(self.index_file(part), FORMAT_VERSION))

    def read_indexes(self) -> list[Index]:
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            return list(pool.map(self.read_index, range(self.parts)))

    def write_index(self, part: int, index: Index) -> None:
        write_json(self.index_file(part), vars(index), FORMAT_VERSION)

    def read_examples(self, part: int, start: int, stop: int) -> list[bytes]:
        size = self.form.record_bytes
        return unframed(read_bytes(self.shard(part), start * size, stop * size), stop - start, size)

    def whole_parts(self) -> list[Index | None]:
        """The index of each part that is finished and undamaged."""
        sizes = {name: size for name, size, _ in list_files(self.folder)}

        def if_whole(part: int) -> Index | None:
            PROGRESS.advance()
            if self.index_file(part).name not in sizes:
                return None
            try:
                index = self.read_index(part)
                blocks, size = index.blocks, sizes.get(os.path.basename(self.shard(part)))
                # A bucket keeps checksums of its own.
                for start in range(0, 0 if is_remote(self.folder) else blocks, CHECKED_BLOCKS):
                    self.read_examples(part, start, min(start + CHECKED_BLOCKS, blocks))
            except (FileNotFoundError, TypeError, ValueError):
                return None
            return index if size == blocks * self.form.record_bytes else None

        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            return list(pool.map(if_whole, range(self.parts)))

    def write_tfds_metadata(self, indexes: list[Index]) -> None:
        """By way of a local folder, as TFDS would reach a bucket with other clients and logins."""
        lengths = [index.blocks for index in indexes]
        with tempfile.TemporaryDirectory() as local:
            version = tfds.core.Version(TFDS_VERSION)
            info = tfds.core.DatasetInfo(
                builder=tfds.core.DatasetIdentity(self.name, version, local, module_name=""),
                features=self.form.tfds_features(),
                description=f"Speech in blocks of {BLOCK_FRAMES} frames. A feature times its "
                f"scale gives its values. `mel` is {self.form.spec}.",
            )
            info.set_file_format("tfrecord")
            split = tfds.core.SplitInfo("train", lengths, sum(lengths) * self.form.record_bytes)
            info.set_splits(tfds.core.SplitDict([split]))
            info.write_to_directory(local)
            for path in Path(local).iterdir():
                write_whole(self.folder / path.name, path.read_bytes())


class StoredCorpus(Corpus):
    def __init__(self, folder: epath.Path, manifest: Manifest, form: BlockFormat) -> None:
        super().__init__(folder, form, manifest.frames)
        stored = BlockFormat(form.spec, manifest.f0, manifest.exact)
        self.layout = Layout(folder, manifest.shard_name, len(manifest.part_clips), stored)
        self.identity, self.skipped = manifest.identity, manifest.skipped
        self.has_given_mels, self.valid_clips = manifest.given_mels, manifest.valid_clips
        self.split = Split(**manifest.split) if manifest.split else None
        self._first_clips = np.append(0, np.cumsum(manifest.part_clips))  # Of each part.
        self._part_blocks = self.first_blocks[self._first_clips]

    @functools.cached_property
    def index(self) -> Index:  # type: ignore[override]
        return Index.joined(self.layout.read_indexes())

    def name_of(self, clip: int) -> str:
        part = int(self._first_clips.searchsorted(clip, "right")) - 1
        return self.layout.read_index(part).names[clip - self._first_clips[part]]

    def examples(self, blocks: range) -> list[bytes]:
        """In one read for each shard."""
        examples: list[bytes] = []
        while (block := blocks.start + len(examples)) < blocks.stop:
            part = int(self._part_blocks.searchsorted(block, "right")) - 1
            first, end = self._part_blocks[part : part + 2].tolist()
            try:
                stop = min(blocks.stop, end)
                examples += self.layout.read_examples(part, block - first, stop - first)
            except FileNotFoundError as error:
                raise self.damage(error) from None
            except ValueError as error:
                # Its size and time may not show the damage, so the part is marked as unfinished.
                with contextlib.suppress(OSError, BucketFailure):
                    self.layout.index_file(part).unlink()
                raise self.damage(error) from None
        return examples

    def is_whole(self) -> bool:
        """Reads all of it, unless its files are as they were when that was last done."""
        if not is_checked(self.folder):
            indexes = [index for index in self.layout.whole_parts() if index]
            if len(indexes) < self.layout.parts:
                return False
            if Index.joined(indexes).frames != self.frames.tolist():
                return False
            # A corpus that is read-only is then checked every time.
            with contextlib.suppress(OSError, BucketFailure):
                self.layout.write_tfds_metadata(indexes)
                mark_checked(self.folder)
        return True


def read_manifest(folder: epath.Path) -> Manifest | None:
    """None if the corpus is unfinished, or this file of it is damaged."""
    try:
        return Manifest(**read_json(folder / INDEX_FILE, FORMAT_VERSION))
    except (FileNotFoundError, TypeError, Refusal):
        return None


def write_manifest(folder: epath.Path, manifest: Manifest) -> None:
    write_json(folder / INDEX_FILE, vars(manifest), FORMAT_VERSION)


def file_stamps(folder: epath.Path) -> bytes:
    return digest(sorted(f for f in list_files(folder) if f[0] != CHECKED_FILE)).encode()


def mark_checked(folder: epath.Path) -> None:
    write_whole(folder / CHECKED_FILE, file_stamps(folder))


def is_checked(folder: epath.Path) -> bool:
    try:
        return read_bytes(folder / CHECKED_FILE) == file_stamps(folder)
    except OSError:
        return False

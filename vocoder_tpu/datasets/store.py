"""Reading a prepared corpus on a disk or in a bucket, and knowing whether it is whole."""

import contextlib
import dataclasses
import functools
from typing import Any

import numpy as np
from etils import epath

from vocoder_tpu.base.errors import BucketFailure, Refusal
from vocoder_tpu.datasets.blocks import BlockFormat
from vocoder_tpu.datasets.corpus import CHECKED_FILE, INDEX_FILE, Corpus, Index, digest
from vocoder_tpu.datasets.layout import FORMAT_VERSION, Layout
from vocoder_tpu.datasets.spans import Split
from vocoder_tpu.storage.files import list_files, read_bytes, write_whole
from vocoder_tpu.storage.versioned import read_json, write_json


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

"""The files of a prepared corpus: a TFDS dataset of blocks, made in parts.

A part is a shard of blocks, and then an index of its recordings, which marks it as finished.
"""

import dataclasses
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from etils import epath

from vocoder_tpu.base.progress import PROGRESS
from vocoder_tpu.datasets.blocks import BLOCK_FRAMES, BlockFormat, unframed
from vocoder_tpu.datasets.corpus import Index
from vocoder_tpu.datasets.offline_tfds import tfds
from vocoder_tpu.storage.files import (
    REQUESTS_AT_ONCE,
    is_remote,
    list_files,
    read_bytes,
    write_whole,
)
from vocoder_tpu.storage.versioned import read_json, write_json

FORMAT_VERSION = 2
TFDS_VERSION = f"{FORMAT_VERSION}.0.0"
CHECKED_BLOCKS = 256  # At a time.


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

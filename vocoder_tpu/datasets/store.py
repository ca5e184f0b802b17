"""A prepared corpus on disk: a TFDS dataset of short blocks of frames, and an index of its clips.

Each clip is stored as consecutive blocks, so reading a slice costs the same in any recording and
any corpus, and one dataset serves every segment length.
"""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from array_record.python.array_record_module import ArrayRecordWriter

from vocoder_tpu.audio.mel import MelSpec
from vocoder_tpu.audio.slicing import padded_slice
from vocoder_tpu.base.arrays import ceil_div
from vocoder_tpu.base.errors import Unavailable
from vocoder_tpu.datasets.batch import Batch
from vocoder_tpu.datasets.offline_tfds import tf, tfds
from vocoder_tpu.storage.files import write_whole
from vocoder_tpu.storage.versioned import read_json, write_json

FORMAT_VERSION = 1
TFDS_VERSION = f"{FORMAT_VERSION}.0.0"
INDEX_FILE = "corpus.json"  # Written last: a dataset without it is unfinished.
CHECKED_FILE = "checked.txt"  # The size and time of each file, when it was last known whole.
BLOCK_FRAMES = 32
SHARD_BLOCKS = 2**16


@dataclasses.dataclass(frozen=True)
class Index:
    names: list[str] = dataclasses.field(default_factory=list)
    frames: list[int] = dataclasses.field(default_factory=list)
    digests: list[str] = dataclasses.field(default_factory=list)
    skipped: dict[str, str] = dataclasses.field(default_factory=dict)  # Name, and why.


@dataclasses.dataclass(frozen=True)
class Entry:
    """What the index says of one recording."""

    name: str
    frames: int = 0
    digest: str = ""
    unusable: str = ""  # The cause, if it was skipped.


def index_of(entries: Sequence[Entry]) -> Index:
    kept = [entry for entry in entries if not entry.unusable]
    return Index(
        names=[entry.name for entry in kept],
        frames=[entry.frames for entry in kept],
        digests=[entry.digest for entry in kept],
        skipped={entry.name: entry.unusable for entry in entries if entry.unusable},
    )


def serialize(frames: Batch, spec: MelSpec) -> list[bytes]:
    """Splits one clip's frames, from the start of a block, into records."""
    hop, records = spec.hop_length, []
    for start in range(0, len(frames.mel), BLOCK_FRAMES):
        block = {
            "mel": padded_slice(frames.mel, start, BLOCK_FRAMES, spec.silence),
            "audio": padded_slice(frames.audio, start * hop, BLOCK_FRAMES * hop),
        }
        if frames.f0 is not None:
            block["f0"] = padded_slice(frames.f0, start, BLOCK_FRAMES)
        example = tf.train.Example()
        for name, values in block.items():
            example.features.feature[name].bytes_list.value.append(values.tobytes())
        records.append(example.SerializeToString(deterministic=True))
    return records


def write_dataset(
    folder: Path, pieces: Iterable[tuple[Entry, list[bytes]]], spec: MelSpec, f0: bool
) -> Index:
    """Writes each recording's pieces in turn, and returns the index that goes with them."""
    entries: list[Entry] = []

    def records() -> Iterator[bytes]:
        for entry, blocks in pieces:
            if not entries or entry is not entries[-1]:
                entries.append(entry)
            yield from blocks

    write_shards(folder, records(), spec, f0)
    return index_of(entries)


def write_shards(folder: Path, records: Iterator[bytes], spec: MelSpec, f0: bool) -> None:
    """In order, and once. TFDS's own writer would sort them all in memory."""
    name = folder.parent.name
    lengths: list[int] = []
    for first in records:
        writer = ArrayRecordWriter(f"{folder}/{len(lengths)}", "group_size:1,uncompressed")
        lengths.append(0)
        for record in itertools.chain([first], itertools.islice(records, SHARD_BLOCKS - 1)):
            guarded(writer.write, folder, record)
            lengths[-1] += 1
        guarded(writer.close, folder)
    if not lengths:
        return
    template = tfds.core.ShardedFileTemplate(
        data_dir=folder, dataset_name=name, split="train", filetype_suffix="array_record"
    )
    for shard, path in enumerate(template.sharded_filepaths(len(lengths))):
        (folder / str(shard)).rename(path)
    shapes = {"mel": (BLOCK_FRAMES, spec.bands), "audio": (BLOCK_FRAMES * spec.hop_length,)}
    shapes |= {"f0": (BLOCK_FRAMES,)} if f0 else {}
    size = sum(path.stat().st_size for path in folder.glob("*.array_record-*"))
    tfds.folder_dataset.write_metadata(
        data_dir=folder,
        features={
            key: tfds.features.Tensor(shape=shape, dtype=np.float32, encoding="bytes")
            for key, shape in shapes.items()
        },
        split_infos=[tfds.core.SplitInfo("train", lengths, size, template)],
        version=TFDS_VERSION,
        check_data=False,
        description=f"Speech in blocks of {BLOCK_FRAMES} frames. `mel` is {spec}.",
    )


def guarded(write: Any, folder: Path, *args: bytes) -> None:
    try:
        write(*args)
    except RuntimeError as error:
        raise Unavailable(
            f"Could not write {folder} ({error}). Free some space, or move TFDS_DATA_DIR."
        ) from None


def write_index(folder: Path, index: Index) -> None:
    write_json(folder / INDEX_FILE, vars(index), FORMAT_VERSION)


@dataclasses.dataclass(frozen=True)
class Span:
    """Some consecutive frames of a clip."""

    clip: int
    start: int
    stop: int


class Corpus:
    def __init__(self, folder: Path, spec: MelSpec) -> None:
        self.folder, self.spec = folder, spec
        self.index = Index(**read_json(folder / INDEX_FILE, FORMAT_VERSION))
        blocks = ceil_div(np.array(self.index.frames), BLOCK_FRAMES)
        self._first_blocks = np.cumsum(blocks) - blocks
        # Parsed here, as TFDS's general decoder takes several times as long as the read.
        self._records = tfds.builder_from_directory(folder).as_data_source(
            "train", deserialize_method=tfds.decode.DeserializeMethod.RAW_BYTES
        )

    def _example(self, block: int) -> Any:
        try:
            return tf.train.Example.FromString(self._records[block])
        except Exception as error:  # ArrayRecord, TFDS and protobuf each fail in their own ways.
            with contextlib.suppress(OSError):
                (self.folder / CHECKED_FILE).unlink()
            raise Unavailable(
                f"The prepared corpus in {self.folder} is damaged ({error}). Run the same command "
                "again, and it will be prepared anew."
            ) from None

    def read_every_block(self) -> None:
        """ArrayRecord checks each against its hash."""
        for block in range(ceil_div(np.array(self.index.frames), BLOCK_FRAMES).sum()):
            self._example(block)

    @property
    def has_given_mels(self) -> bool:
        """A given mel's digest follows its recording's, which is a SHA-1 in hexadecimal."""
        return len(self.index.digests[0]) > 40

    def read(self, span: Span, start: int, frames: int, context: int = 0) -> Batch:
        """One example, from frame `start` of the span's clip. Beyond the span is silence."""
        low, high = max(start - context, span.start), min(start + frames + context, span.stop)
        blocks = range(low // BLOCK_FRAMES, (high - 1) // BLOCK_FRAMES + 1)
        examples = [self._example(self._first_blocks[span.clip] + block) for block in blocks]

        def cut(name: str, first: int, count: int, fill: float) -> np.ndarray:
            content = b"".join(each.features.feature[name].bytes_list.value[0] for each in examples)
            rows = np.frombuffer(content, np.float32).reshape(len(blocks) * BLOCK_FRAMES, -1)
            return padded_slice(rows[low % BLOCK_FRAMES :][: high - low], first - low, count, fill)

        has_f0 = "f0" in examples[0].features.feature
        return Batch(
            mel=cut("mel", start - context, frames + 2 * context, self.spec.silence),
            audio=cut("audio", start, frames, 0).ravel(),
            f0=cut("f0", start, frames, 0).ravel() if has_f0 else None,
        )

    def read_span(self, span: Span) -> Batch:
        return self.read(span, span.start, span.stop - span.start)


def file_stamps(folder: Path) -> str:
    files = sorted([*folder.glob("*.array_record-*"), *folder.glob("*.json")])
    return "".join(f"{f.name} {f.stat().st_size} {f.stat().st_mtime_ns}\n" for f in files)


def mark_checked(folder: Path) -> None:
    with contextlib.suppress(OSError):  # A corpus that is read-only is then checked every time.
        write_whole(folder / CHECKED_FILE, file_stamps(folder).encode())


def is_checked(folder: Path) -> bool:
    try:
        return (folder / CHECKED_FILE).read_bytes() == file_stamps(folder).encode()
    except OSError:  # It never was, or another job is clearing the folder.
        return False


def is_whole(folder: Path, spec: MelSpec) -> bool:
    """Reads all of a corpus, unless its files are as they were when that was last done."""
    if not is_checked(folder):
        try:
            Corpus(folder, spec).read_every_block()
        except Exception:  # As above, and TFDS's metadata may be what is damaged.
            return False
        mark_checked(folder)
    return True

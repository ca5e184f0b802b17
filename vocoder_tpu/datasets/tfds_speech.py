"""The recordings of a TFDS speech dataset, at full scale 1."""

import dataclasses
import hashlib
import importlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
from etils import epath

from vocoder_tpu.audio.samples import resample, to_mono
from vocoder_tpu.base.errors import Refusal, require
from vocoder_tpu.datasets.downloads import build_with_tfds, libritts_urls, unpack_archives
from vocoder_tpu.datasets.folder import AudioFolder
from vocoder_tpu.datasets.offline_tfds import tfds
from vocoder_tpu.datasets.source import TFDS_PREFIX, Group
from vocoder_tpu.storage.files import absolute, local_folder

ONLY_TRAIN = ("ljspeech", "vctk")  # TFDS knows a dataset's splits only once it is built.


@dataclasses.dataclass(frozen=True)
class Utterance:
    name: str
    samples: np.ndarray
    sample_rate: int

    def downloaded(self) -> AbstractContextManager["Utterance"]:
        return nullcontext(self)

    def decode(self, sample_rate: int) -> Iterator[np.ndarray]:
        audio = self.samples.astype(np.float32)
        if self.samples.dtype.kind == "i":
            # TFDS stores 16-bit samples unscaled, whatever the dtype, and deeper ones as 32-bit.
            audio /= 2**15 if np.abs(audio).max(initial=0) <= 2**15 else 2**31
        yield resample(to_mono(audio), self.sample_rate, sample_rate)

    def digest(self) -> str:
        return hashlib.sha1(self.samples.tobytes()).hexdigest()


@dataclasses.dataclass(frozen=True)
class Shard:
    """Consecutive examples of a split, which lie in one of its files."""

    folder: str
    file_name: str
    all_files: frozenset[str]
    split: str
    offset: int  # How many examples that were asked for come before these.
    examples: range
    feature: str
    sample_rate: int

    def __len__(self) -> int:
        return len(self.examples)

    def __iter__(self) -> Iterator[Utterance]:
        """From a bucket the file is downloaded, as TFDS reads with other clients and logins."""
        import_tensorflow()
        others = self.all_files - {self.file_name}
        with local_folder(absolute(self.folder), lambda name: name not in others) as local:
            builder = tfds.builder_from_directory(local)
            split = f"{self.split}[{self.examples.start}:{self.examples.stop}]"
            if builder.info.file_format == tfds.core.FileFormat.ARRAY_RECORD:
                examples = builder.as_data_source(split)
            else:
                config = tfds.ReadConfig(try_autocache=False, interleave_cycle_length=1)
                examples = builder.as_dataset(split, read_config=config).as_numpy_iterator()
            for index, example in enumerate(examples, self.offset):
                yield Utterance(name_of(example, index), example[self.feature], self.sample_rate)


class TfdsSpeech:
    """`tfds:NAME` is the splits whose names start with "train". `tfds:NAME@SPLIT` is that one."""

    def __init__(
        self, data: str, data_dir: epath.Path, local_dir: Path, as_version_1: bool = False
    ) -> None:
        """Reads from `data_dir` if the dataset is there, and otherwise builds it in `local_dir`."""
        import_tensorflow()
        self.label, self._data_dir, self._local_dir = data, data_dir, local_dir
        name, _, self._split = data.removeprefix(TFDS_PREFIX).partition("@")
        self._builder = find_builder(name, data_dir)
        if not self._builder.is_prepared():
            self._builder = find_builder(name, local_dir)
        info = self._builder.info
        audio = [
            key for key, kind in info.features.items() if isinstance(kind, tfds.features.Audio)
        ]
        require(len(audio) == 1, f"{data} does not have exactly one audio feature.")
        self._feature = audio[0]
        metadata = info.metadata or {}
        self._rate: Any = info.features[self._feature].sample_rate or metadata.get("sample_rate")
        require(self._rate, f"{data} does not state its sample rate. Give --data its audio files.")
        # For any one split of LibriTTS, TFDS would download 78 GiB and build 271 GiB.
        unbuilt = self._builder.name == "libritts" and not self._builder.is_prepared()
        self.from_archives = unbuilt and not as_version_1  # Its batches follow TFDS's order.

    def stamp(self) -> Any:
        # A published version never changes, but a user's own dataset may have been made again.
        own = isinstance(self._builder, tfds.core.read_only_builder.ReadOnlyBuilder)
        return self._builder.info.full_name, own and self._builder.info.as_json

    def groups(self) -> Sequence[Group]:
        return self._unpacked_groups() if self.from_archives else self._shards()

    def _unpacked_groups(self) -> list[Group]:
        urls = libritts_urls(self._builder)
        splits = self._chosen(urls).split("+")
        if not set(splits) <= set(urls):
            raise self._no_such_split(urls)
        wanted = [urls[split] for split in splits]
        folders = unpack_archives(
            self._builder, wanted, self.label, self._data_dir, self._local_dir
        )
        return [group for folder in folders for group in AudioFolder(folder).groups()]

    def _shards(self) -> list[Shard]:
        if not self._builder.is_prepared():
            if self._builder.name in ONLY_TRAIN and not self._chosen(["train"]).startswith("train"):
                raise self._no_such_split(["train"])
            build_with_tfds(self._builder, self.label, self._local_dir)
        splits = self._builder.info.splits
        try:
            instructions = splits[self._chosen(splits)].file_instructions
        except (KeyError, ValueError, AssertionError):
            raise self._no_such_split(splits) from None
        firsts = {
            file: (name, first)
            for name, split in splits.items()
            for file, first in zip(split.filenames, np.cumsum([0, *split.shard_lengths]).tolist())
        }
        shards, offset, files = [], 0, frozenset(firsts)
        for each in instructions:
            split, first = firsts[each.basename()]
            examples = range(first + each.skip, first + each.skip + each.take)
            place = (str(self._builder.data_dir), each.basename(), files, split, offset, examples)
            shards.append(Shard(*place, self._feature, self._rate))
            offset += len(examples)
        return shards

    def _chosen(self, splits: Iterable[str]) -> str:
        return self._split or "+".join(sorted(name for name in splits if name.startswith("train")))

    def _no_such_split(self, splits: Iterable[str]) -> Refusal:
        return Refusal(
            f"{self.label} has no split {self._split or 'train'!r}. Write tfds:NAME@SPLIT, with "
            f"one of: {', '.join(splits)}."
        )


def import_tensorflow() -> None:
    """Before TFDS does. Late, since audio files are prepared without it."""
    importlib.import_module("vocoder_tpu.datasets.quiet_tensorflow")


def name_of(example: dict[str, Any], index: int) -> str:
    name = example.get("id", index)
    return name.decode() if isinstance(name, bytes) else str(name)


def find_builder(name: str, data_dir: Path | epath.Path) -> Any:
    # `tfds.builder` would ask the network about a name that it does not know.
    published = tfds.list_builders(with_community_datasets=False)
    try:
        if name.partition("/")[0].partition(":")[0] in published:
            return tfds.builder(name, data_dir=str(data_dir))
        return tfds.core.read_only_builder.builder_from_files(name, data_dir=str(data_dir))
    except (tfds.core.DatasetNotFoundError, ValueError, AssertionError):
        raise Refusal(
            f"TFDS has no dataset {name!r}, and neither has {data_dir}. Its speech datasets "
            "include ljspeech, libritts and vctk."
        ) from None

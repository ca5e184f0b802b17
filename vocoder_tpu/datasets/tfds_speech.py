"""The recordings of a TFDS speech dataset, at full scale 1."""

import dataclasses
import hashlib
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
from etils import epath

from vocoder_tpu.audio.samples import resample, to_mono
from vocoder_tpu.base.errors import Refusal, Unavailable, require, tell
from vocoder_tpu.datasets.offline_tfds import tfds
from vocoder_tpu.datasets.source import TFDS_PREFIX
from vocoder_tpu.storage.files import is_remote, local_folder


@dataclasses.dataclass(frozen=True)
class Utterance:
    name: str
    samples: np.ndarray
    sample_rate: int

    def at_hand(self) -> AbstractContextManager["Utterance"]:
        return nullcontext(self)

    def decode(self, sample_rate: int) -> Iterator[np.ndarray]:
        audio = self.samples.astype(np.float32)
        if self.samples.dtype.kind == "i":
            # TFDS stores 16-bit samples unscaled, whatever the dtype, and deeper ones as 32-bit.
            audio /= 2**15 if np.abs(audio).max(initial=0) <= 2**15 else 2**31
        yield resample(to_mono(audio), self.sample_rate, sample_rate)

    def digest(self) -> str:
        return hashlib.sha1(self.samples.tobytes()).hexdigest()


class TfdsSpeech:
    """`tfds:NAME` is the splits whose names start with "train". `tfds:NAME@SPLIT` is that one."""

    def __init__(self, data: str, data_dir: epath.Path, local_dir: Path) -> None:
        """Reads from `data_dir` if the dataset is there, and otherwise builds it in `local_dir`."""
        self.label, self._local_dir = data, local_dir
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
        self._rate: Any = info.features[self._feature].sample_rate or (info.metadata or {}).get(
            "sample_rate"
        )
        require(self._rate, f"{data} does not state its sample rate. Give --data its audio files.")

    def stamp(self) -> Any:
        # A published version never changes, but a user's own dataset may have been made again.
        own = isinstance(self._builder, tfds.core.read_only_builder.ReadOnlyBuilder)
        return self._builder.info.full_name, own and self._builder.info.as_json

    def recordings(self) -> tuple[int, Iterable[Utterance]]:
        self._download()
        splits = self._builder.info.splits
        split = self._split or "+".join(sorted(name for name in splits if name.startswith("train")))
        try:
            count = splits[split].num_examples
        except (KeyError, ValueError, AssertionError):
            raise Refusal(
                f"{self.label} has no split {self._split or 'train'!r}. Write tfds:NAME@SPLIT, "
                f"with one of: {', '.join(splits)}."
            ) from None
        return count, (
            Utterance(name_of(example, index), example[self._feature], self._rate)
            for index, example in enumerate(self._examples(split))
        )

    def _examples(self, split: str) -> Iterator[dict[str, Any]]:
        """From a bucket the shards are downloaded, as TFDS reads with other clients and logins."""
        folder, splits = epath.Path(self._builder.data_dir), self._builder.info.splits
        unused = {name for each in splits.values() for name in each.filenames}
        unused -= {part.basename() for part in splits[split].file_instructions}
        self._local_dir.mkdir(parents=True, exist_ok=True)
        with local_folder(folder, lambda name: name not in unused, self._local_dir) as local:
            builder = tfds.builder_from_directory(local) if is_remote(folder) else self._builder
            if builder.info.file_format == tfds.core.FileFormat.ARRAY_RECORD:
                yield from builder.as_data_source(split)
            else:
                config = tfds.ReadConfig(try_autocache=False, interleave_cycle_length=1)
                yield from builder.as_dataset(split, read_config=config).as_numpy_iterator()

    def _download(self) -> None:
        if self._builder.is_prepared():
            return
        tell(f"Downloading {self.label} into {self._builder.data_dir}.")
        way_out = "Or fetch the audio yourself, and give its folder as --data."
        try:
            config = tfds.download.DownloadConfig(try_download_gcs=False)
            self._builder.download_and_prepare(download_config=config)
        except ImportError as error:
            raise Refusal(
                f"TFDS needs {error.name or error} to build {self.label}. Install it. {way_out}"
            ) from None
        except Exception as error:  # Each builder fails in ways of its own.
            cause = str(error).strip().partition("\n")[0][:200]
            raise Unavailable(
                f"Could not download and build {self.label} ({cause}). Check the network and the "
                f"disk, and run again. {way_out}"
            ) from None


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

"""Finding the recordings in a folder, on a disk or in a bucket."""

import contextlib
import dataclasses
import hashlib
import os
from collections import Counter
from collections.abc import Iterator

import numpy as np
from etils import epath

from vocoder_tpu.audio.files import local_audio, stream_audio
from vocoder_tpu.audio.mel_files import MEL_SUFFIXES
from vocoder_tpu.base.errors import Refusal, name_some, require, tell
from vocoder_tpu.storage.files import PathLike, absolute, is_remote, list_bucket, local_copy

VERSION_1_SUFFIXES = {
    *(".aac", ".aif", ".aifc", ".aiff", ".au", ".caf", ".flac", ".m4a", ".mp3"),
    *(".mp4", ".oga", ".ogg", ".opus", ".rf64", ".sph", ".w64", ".wav", ".wave", ".webm", ".wma"),
}
AUDIO_SUFFIXES = VERSION_1_SUFFIXES | {
    *(".3g2", ".3ga", ".3gp", ".adts", ".amr", ".asf", ".bwf", ".m4b", ".m4r", ".m4v", ".mka"),
    *(".mkv", ".mov", ".mp2", ".mpga", ".snd", ".spx", ".weba"),
}
# Other files that may hold mels. They are not read, but their owner is told so.
ARRAY_SUFFIXES = {
    *(".ark", ".h5", ".hdf5", ".mat", ".mel", ".pickle", ".pkl", ".pth", ".safetensors", ".spec"),
}
SUFFIXES = AUDIO_SUFFIXES | MEL_SUFFIXES | ARRAY_SUFFIXES
# Transcripts and notes. Any other file might be a recording, so its owner is told of it.
TEXT_SUFFIXES = {
    *(".csv", ".json", ".jsonl", ".lab", ".list", ".md", ".scp", ".textgrid", ".tsv", ".txt", ""),
}
MAX_FILES = 20_000_000
GROUP_FILES, GROUP_BYTES = 512, 2**28  # About an hour, which is what a killed preparation loses.


def suffix_of(name: str) -> str:
    return os.path.splitext(name)[1].lower()


def is_audio(name: str) -> bool:
    return suffix_of(name) in AUDIO_SUFFIXES


@dataclasses.dataclass(frozen=True)
class FoundFile:
    name: str  # Its path within the folder.
    path: epath.Path
    stamp: str  # Its size, and then what changes whenever the file does.

    @contextlib.contextmanager
    def downloaded(self) -> Iterator["FoundFile"]:
        with local_audio(self.path) as local:
            yield dataclasses.replace(self, path=epath.Path(local))

    def decode(self, sample_rate: int) -> Iterator[np.ndarray]:
        return stream_audio(self.path, sample_rate)

    def digest(self) -> str:
        with local_copy(self.path) as local, local.open("rb") as file:
            return hashlib.file_digest(file, "sha1").hexdigest()


def find_files(folder: PathLike, suffixes: set[str]) -> list[FoundFile]:
    """Every file of those kinds that is not hidden, once, in order of name."""
    return find_and_count(folder, suffixes)[0]


def find_and_count(folder: PathLike, suffixes: set[str]) -> tuple[list[FoundFile], Counter[str]]:
    """What `find_files` gives, and how many files have each other suffix."""
    root = absolute(folder)
    require(root.is_dir(), f"{folder} is not a folder.")
    found, others = [], Counter[str]()
    listing = list_bucket(root) if is_remote(root) else list_disk(root)
    for count, (name, stamp) in enumerate(listing):
        require(count < MAX_FILES, f"{folder} holds over {MAX_FILES:,} files. Give a part of it.")
        if "/." in f"/{name}":
            continue
        if suffix_of(name) in suffixes:
            found.append(FoundFile(name, root / name, stamp))
        else:
            others[suffix_of(name)] += 1
    return sorted(found, key=lambda file: file.name), others


def list_disk(root: epath.Path) -> Iterator[tuple[str, str]]:
    """Follows links, but gives nothing twice. `os.walk` alone would circle for ever."""
    seen = {os.path.realpath(root)}

    def is_new(path: str) -> bool:
        count = len(seen)
        seen.add(os.path.realpath(path))
        return len(seen) > count

    def refuse(error: OSError) -> None:
        raise Refusal(
            f"{error.filename} cannot be listed ({error.strerror}). Make it readable, or give a "
            "folder or a list of paths that leaves it out."
        )

    for parent, folders, files in os.walk(root, onerror=refuse, followlinks=True):
        folders[:] = [f for f in sorted(folders) if f[0] != "." and is_new(f"{parent}/{f}")]
        for path in filter(is_new, (f"{parent}/{f}" for f in sorted(files) if f[0] != ".")):
            yield os.path.relpath(path, root), stamp_on_disk(path)


def stamp_on_disk(path: str) -> str:
    status = os.stat(path, follow_symlinks=os.path.exists(path))
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


class AudioFiles:
    """Some recordings, and the arrays beside them."""

    def __init__(self, label: str, found: list[FoundFile]) -> None:
        self.label = label
        self.files = [file for file in found if is_audio(file.name)]
        self.arrays = [file for file in found if not is_audio(file.name)]

    def stamp(self) -> list[tuple[str, str]]:
        return [(file.name, file.stamp) for file in self.files]

    def groups(self) -> list[list[FoundFile]]:
        groups: list[list[FoundFile]] = []
        size = 0
        for file in self.files:
            if not groups or len(groups[-1]) == GROUP_FILES or size > GROUP_BYTES:
                groups.append([])
                size = 0
            groups[-1].append(file)
            size += int(file.stamp.partition(" ")[0])
        return groups


class AudioFolder(AudioFiles):
    def __init__(self, folder: PathLike) -> None:
        found, others = find_and_count(folder, SUFFIXES)
        super().__init__(os.fspath(absolute(folder)), found)
        if unread := [
            f"{n} {kind}" for kind, n in others.most_common() if kind not in TEXT_SUFFIXES
        ]:
            tell(
                f"Not reading these files of {folder}: {name_some(unread)}. If any are recordings, "
                "convert them to FLAC."
            )
        require(
            self.files,
            f"{folder} has no audio files. Give --data a folder of recordings, such as WAV or "
            "FLAC files, or tfds:NAME.",
        )

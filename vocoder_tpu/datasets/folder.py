"""Finding the recordings in a folder, on a disk or in a bucket."""

import contextlib
import dataclasses
import hashlib
import os
from collections.abc import Iterator
from pathlib import PurePosixPath

import numpy as np
from etils import epath

from vocoder_tpu.audio.files import local_audio, stream_audio
from vocoder_tpu.audio.mel_files import MEL_SUFFIXES
from vocoder_tpu.base.errors import require
from vocoder_tpu.storage.files import PathLike, absolute, is_remote, list_bucket, local_copy

AUDIO_SUFFIXES = {
    *(".aac", ".aif", ".aifc", ".aiff", ".au", ".caf", ".flac", ".m4a", ".mp3"),
    *(".mp4", ".oga", ".ogg", ".opus", ".rf64", ".sph", ".w64", ".wav", ".wave", ".webm", ".wma"),
}
# Other files that may hold mels. They are not read, but their owner is told so.
ARRAY_SUFFIXES = {
    *(".ark", ".h5", ".hdf5", ".mat", ".mel", ".pickle", ".pkl", ".pth", ".safetensors", ".spec"),
}
MAX_FILES = 5_000_000


@dataclasses.dataclass(frozen=True)
class FoundFile:
    name: str  # Its path within the folder.
    path: epath.Path
    stamp: str  # Changes when the file does.

    @contextlib.contextmanager
    def at_hand(self) -> Iterator["FoundFile"]:
        with local_audio(self.path) as local:
            yield dataclasses.replace(self, path=epath.Path(local))

    def decode(self, sample_rate: int) -> Iterator[np.ndarray]:
        return stream_audio(self.path, sample_rate)

    def digest(self) -> str:
        with local_copy(self.path) as local, local.open("rb") as file:
            return hashlib.file_digest(file, "sha1").hexdigest()


def find_files(folder: PathLike, suffixes: set[str]) -> list[FoundFile]:
    """Every file of those kinds that is not hidden, once, in order of name."""
    root = absolute(folder)
    require(root.is_dir(), f"{folder} is not a folder.")
    found = []
    for count, (name, stamp) in enumerate(
        list_bucket(root) if is_remote(root) else list_disk(root)
    ):
        require(count < MAX_FILES, f"{folder} holds over {MAX_FILES:,} files. Give a part of it.")
        parts = PurePosixPath(name)
        if parts.suffix.lower() in suffixes and not any(p.startswith(".") for p in parts.parts):
            found.append(FoundFile(name, root / name, stamp))
    return sorted(found, key=lambda file: file.name)


def list_disk(root: epath.Path) -> Iterator[tuple[str, str]]:
    """Follows links, but gives nothing twice. `os.walk` alone would circle for ever."""
    seen = {os.path.realpath(root)}

    def is_new(path: str) -> bool:
        count = len(seen)
        seen.add(os.path.realpath(path))
        return len(seen) > count

    def refuse(error: OSError) -> None:
        require(False, f"{error.filename} cannot be listed ({error.strerror}).")

    for parent, folders, files in os.walk(root, onerror=refuse, followlinks=True):
        folders[:] = [f for f in sorted(folders) if f[0] != "." and is_new(f"{parent}/{f}")]
        for path in filter(is_new, (f"{parent}/{f}" for f in sorted(files) if f[0] != ".")):
            status = os.stat(path, follow_symlinks=os.path.exists(path))
            yield (
                os.path.relpath(path, root),
                f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}",
            )


class AudioFolder:
    def __init__(self, folder: PathLike) -> None:
        self.label = os.fspath(absolute(folder))
        found = find_files(folder, AUDIO_SUFFIXES | MEL_SUFFIXES | ARRAY_SUFFIXES)
        self.files = [file for file in found if file.path.suffix.lower() in AUDIO_SUFFIXES]
        self.arrays = [file for file in found if file.path.suffix.lower() not in AUDIO_SUFFIXES]
        require(
            self.files,
            f"{folder} has no audio files. Give --data a folder of recordings, such as WAV or "
            "FLAC files, or tfds:NAME.",
        )

    def stamp(self) -> list[tuple[str, str]]:
        return [(file.name, file.stamp) for file in self.files]

    def recordings(self) -> tuple[int, list[FoundFile]]:
        return len(self.files), self.files

"""Files that may be on a local disk or in a bucket, where nothing can be appended or renamed."""

import contextlib
import os
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

import fsspec
from etils import epath
from etils.epath import backend, gpath

PathLike = str | os.PathLike[str]


def filesystem_of(path: PathLike) -> tuple[fsspec.AbstractFileSystem, str]:
    """And the path's name in it. Whatever the application has registered for gs:// is left be."""
    if not os.fspath(path).startswith("gs://"):
        return fsspec.url_to_fs(os.fspath(path))
    from vocoder_tpu.storage.buckets import Buckets  # Late, as gcsfs is slow to import.

    return Buckets(), os.fspath(path).removeprefix("gs://").rstrip("/")


class RemoteBackend(type(backend.fsspec_backend)):  # type: ignore[misc]
    def fs(self, path: PathLike) -> fsspec.AbstractFileSystem:
        return filesystem_of(path)[0]


class RemotePath(gpath.PosixGPath):
    """Goes through `filesystem_of`. A plain epath would import TensorFlow and go through that."""

    _backend = RemoteBackend()


def is_remote(path: PathLike) -> bool:
    return "://" in os.fspath(path)


def absolute(path: PathLike) -> epath.Path:
    return RemotePath(path) if is_remote(path) else epath.Path(Path(path).expanduser().resolve())


def write_whole(path: PathLike, content: bytes) -> None:
    """Leaves the old file or the new one, even if killed. A bucket's uploads do so themselves."""
    if is_remote(path):
        # One request. A failed upload from an open file also crashes Python 3.12.1's collector.
        filesystem, name = filesystem_of(path)
        filesystem.pipe_file(name, content)
        return
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    # Not made from the file's own name, which may already be as long as a name can be.
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def local_copy(path: PathLike) -> Iterator[Path]:
    """The file itself, or a download of it."""
    if not is_remote(path):
        yield Path(path)
        return
    with tempfile.TemporaryDirectory() as folder:
        download(path, Path(folder, "download"))
        yield Path(folder, "download")


@contextlib.contextmanager
def local_folder(
    folder: epath.Path, wanted: Callable[[str], bool] = bool, scratch: Path | None = None
) -> Iterator[epath.Path]:
    """The folder itself, or a download of its `wanted` files."""
    if not is_remote(folder):
        yield folder
        return
    with tempfile.TemporaryDirectory(dir=scratch) as local:
        for name, _ in list_bucket(folder):
            if wanted(name):
                download(folder / name, Path(local, name))
        yield epath.Path(local)


def download(path: PathLike, destination: Path) -> None:
    """In one request, where epath's `copy` takes many."""
    filesystem, name = filesystem_of(path)
    filesystem.get_file(name, os.fspath(destination), concurrency=1)


def list_bucket(folder: epath.Path, depth: int | None = None) -> Iterator[tuple[str, str]]:
    """The name of each file at any depth, with a stamp that changes when the file does."""
    filesystem, prefix = filesystem_of(folder)
    for path, info in filesystem.find(prefix, maxdepth=depth, detail=True).items():
        # Some tools leave an empty object, named with a slash, for each folder.
        if not path.endswith("/"):
            yield path.removeprefix(prefix).lstrip("/"), f"{info['size']} {info['generation']}"


def changed_within(folder: Path, seconds: float) -> bool:
    """Whether a file at any depth was written that recently."""
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                if time.time() - os.lstat(os.path.join(parent, name)).st_ctime < seconds:
                    return True
    return False


def move_folder(folder: epath.Path, destination: epath.Path) -> None:
    """In a bucket it goes file by file, so a kill may leave some in each place."""
    if is_remote(folder):
        # epath's `rename` wants the destination's parent, which cannot exist while it is empty.
        filesystem, prefix = filesystem_of(folder)
        filesystem.mv(prefix, os.fspath(destination), recursive=True)
    else:
        destination.parent.mkdir(parents=True, exist_ok=True)
        folder.rename(destination)

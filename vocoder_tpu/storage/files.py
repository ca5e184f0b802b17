"""Files that may be on a local disk or in a bucket, where nothing can be appended or renamed."""

import contextlib
import datetime
import os
import shutil
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fsspec
from etils import epath
from etils.epath import backend, gpath

from vocoder_tpu.base.errors import require

PathLike = str | os.PathLike[str]
REQUESTS_AT_ONCE = 32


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
def local_folder(folder: epath.Path, wanted: Callable[[str], bool] = bool) -> Iterator[epath.Path]:
    """The folder itself, or a download of its `wanted` files."""
    if not is_remote(folder):
        yield folder
        return
    with tempfile.TemporaryDirectory() as local:
        for name, _ in list_bucket(folder):
            if wanted(name):
                download(folder / name, Path(local, name))
        yield epath.Path(local)


def download(path: PathLike, destination: Path) -> None:
    """In one request, where epath's `copy` takes many."""
    filesystem, name = filesystem_of(path)
    filesystem.get_file(name, os.fspath(destination), concurrency=1)


def list_bucket(folder: epath.Path, deep: bool = True) -> Iterator[tuple[str, str]]:
    """The name of each file, with a stamp that changes when the file does."""
    filesystem, prefix = filesystem_of(folder)
    if deep:
        files = filesystem.find(prefix, detail=True)
    else:
        files = next(filesystem.walk(prefix, detail=True), (prefix, {}, {}))[2]
    for info in files.values():
        path = info["name"]
        # Some tools leave an empty object, named with a slash, for each folder.
        if not path.endswith("/"):
            yield path.removeprefix(prefix).lstrip("/"), f"{info['size']} {info['generation']}"


def list_files(folder: epath.Path) -> Iterator[tuple[str, int, float]]:
    """The name, size and time of writing of each file at any depth, on a disk or in a bucket."""
    filesystem, prefix = filesystem_of(folder)
    for path, info in filesystem.find(prefix, detail=True).items():
        if not path.endswith("/"):
            written = info["mtime"]
            seconds = written.timestamp() if isinstance(written, datetime.datetime) else written
            yield path.removeprefix(prefix).lstrip("/"), info["size"], seconds


def read_bytes(path: PathLike, start: int | None = None, stop: int | None = None) -> bytes:
    """In one request, where epath's takes several."""
    if is_remote(path):
        filesystem, name = filesystem_of(path)
        return filesystem.cat_file(name, start, stop)
    with open(path, "rb") as file:
        file.seek(start or 0)
        return file.read(None if stop is None else stop - file.tell())


def move_file(file: Path, destination: str) -> None:
    if is_remote(destination):
        filesystem, name = filesystem_of(destination)
        filesystem.put_file(os.fspath(file), name)
        file.unlink()
    else:
        Path(destination).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(file, destination)


def remove_folder(folder: epath.Path) -> None:
    """With all that it holds, if it exists."""
    if is_remote(folder):
        filesystem, prefix = filesystem_of(folder)
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            list(pool.map(filesystem.rm_file, [f"{prefix}/{n}" for n, _ in list_bucket(folder)]))
    elif folder.exists():
        shutil.rmtree(folder)


def require_space(folder: Path, size: float, work: str, way_out: str = "") -> None:
    folder.mkdir(parents=True, exist_ok=True)
    free = shutil.disk_usage(folder).free
    require(
        size <= free,
        f"{work} needs about {size / 1e9:.1f} GB, and {folder} has {free / 1e9:.1f} GB free. Free "
        f"some (`corpora` lists what is prepared), or use a larger disk. {way_out}".strip(),
    )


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

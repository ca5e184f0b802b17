"""Files that may be on a local disk or in a bucket, where nothing can be appended or renamed."""

import contextlib
import os
import tempfile
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

import fsspec
from etils import epath

PathLike = str | os.PathLike[str]

for _protocol in ("gs", "gcs"):  # By name, as gcsfs is slow to import.
    fsspec.register_implementation(_protocol, "vocoder_tpu.storage.buckets.Buckets", clobber=True)


def is_remote(path: PathLike) -> bool:
    return "://" in os.fspath(path)


def absolute(path: PathLike) -> epath.Path:
    return epath.Path(path if is_remote(path) else Path(path).expanduser().resolve())


def write_whole(path: PathLike, content: bytes) -> None:
    """Leaves the old file or the new one, even if killed. A bucket's uploads do so themselves."""
    if is_remote(path):
        # One request. A failed upload from an open file also crashes Python 3.12.1's collector.
        filesystem, name = fsspec.url_to_fs(os.fspath(path))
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
    filesystem, name = fsspec.url_to_fs(os.fspath(path))
    filesystem.get_file(name, os.fspath(destination), concurrency=1)


def list_bucket(folder: epath.Path) -> Iterator[tuple[str, str]]:
    """The name of each file at any depth, with a stamp that changes when the file does."""
    filesystem, prefix = fsspec.url_to_fs(os.fspath(folder))
    for path, info in filesystem.find(prefix, detail=True).items():
        # Some tools leave an empty object, named with a slash, for each folder.
        if not path.endswith("/"):
            yield path.removeprefix(prefix).lstrip("/"), f"{info['size']} {info['generation']}"


def move_folder(folder: epath.Path, destination: epath.Path) -> None:
    """In a bucket it goes file by file, so a kill may leave some in each place."""
    if is_remote(folder):
        # epath's `rename` wants the destination's parent, which cannot exist while it is empty.
        filesystem, prefix = fsspec.url_to_fs(os.fspath(folder))
        filesystem.mv(prefix, os.fspath(destination), recursive=True)
    else:
        destination.parent.mkdir(parents=True, exist_ok=True)
        folder.rename(destination)

"""Where prepared corpora are kept."""

import atexit
import contextlib
import functools
import os
import shutil
import tempfile
from contextlib import AbstractContextManager
from pathlib import Path

from etils import epath

from vocoder_tpu.base.errors import tell
from vocoder_tpu.storage.caches import cache_folder
from vocoder_tpu.storage.files import absolute, is_remote
from vocoder_tpu.storage.locks import exclusively


def data_folders() -> tuple[epath.Path, Path]:
    """TFDS_DATA_DIR, and where to work: there too, unless it is a bucket."""
    data_dir = absolute(os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets")
    local_dir = work_folder(cache_folder("datasets")) if is_remote(data_dir) else Path(data_dir)
    return data_dir, local_dir


@functools.cache
def work_folder(cache: Path) -> Path:
    """The cache, or if that cannot be written, a folder that lasts as long as this process."""
    with contextlib.suppress(OSError):
        cache.mkdir(parents=True, exist_ok=True)
    if os.access(cache, os.W_OK):
        return cache
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def preparing(name: str) -> AbstractContextManager[None]:
    """Keeps this machine's other jobs from working on the same thing."""
    folder = data_folders()[1]
    if folder.exists() and not os.access(folder, os.W_OK):
        return contextlib.nullcontext()  # No lock can be taken, and none is needed.
    waiting = f"Waiting for another job to prepare {name}."
    return exclusively(folder / f".{name}.lock", lambda: tell(waiting))

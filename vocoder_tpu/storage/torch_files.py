"""Reading what `torch.save` wrote, as NumPy arrays, without PyTorch."""

import os
import zipfile
from collections.abc import Callable
from typing import IO, Any

import numpy as np

from vocoder_tpu.storage.pickles import ArrayUnpickler, unpickle

TORCH_MAGIC = 0x1950A86A20F9469CFC6C  # The first pickle of a file from before PyTorch 1.6.


def read_torch_or_pickle(file: IO[bytes]) -> Any:
    is_zip = file.read(4) == b"PK\x03\x04"
    file.seek(0)
    if is_zip:
        return read_torch_zip(zipfile.ZipFile(file))
    first = unpickle(file)
    return read_torch_stream(file) if isinstance(first, int) and first == TORCH_MAGIC else first


class TorchUnpickler(ArrayUnpickler):
    """PyTorch's pickle refers by key to storages, whose bytes lie outside it."""

    def __init__(self, file: IO[bytes], storage: Callable[[str, str, int], np.ndarray]) -> None:
        super().__init__(file)
        self.storage = storage
        self.storages: dict[str, np.ndarray] = {}

    def persistent_load(self, reference: tuple[Any, ...]) -> np.ndarray:
        _, dtype, key, _, size, *_ = reference
        if key not in self.storages:
            self.storages[key] = self.storage(key, dtype, size)
        return self.storages[key]


def read_torch_zip(archive: zipfile.ZipFile) -> Any:
    (index,) = (name for name in archive.namelist() if os.path.basename(name) == "data.pkl")

    def storage(key: str, dtype: str, _: int) -> np.ndarray:
        return np.frombuffer(archive.read(f"{index.removesuffix('.pkl')}/{key}"), dtype)

    with archive.open(index) as file:
        return TorchUnpickler(file, storage).load()


def read_torch_stream(file: IO[bytes]) -> Any:
    """After the magic: a version, the system, the object, its storages' keys, and their bytes."""
    unpickle(file), unpickle(file)
    # Bytes first, so that no dtype in the file can make an array of pointers.
    reader = TorchUnpickler(
        file, lambda _, dtype, size: np.zeros(size * np.dtype(dtype).itemsize, "B").view(dtype)
    )
    saved = reader.load()
    for key in unpickle(file):
        storage = reader.storages.pop(key).view(np.uint8)
        file.read(8)  # Its size again.
        if file.readinto(storage) < storage.size:  # type: ignore[attr-defined]
            raise EOFError
    return saved

"""Reading a checkpoint's tensors without PyTorch: from its files, safetensors or a pickle."""

import os
import zipfile
from collections.abc import Callable, Iterator, Mapping
from typing import IO, Any

import jax.numpy as jnp
import numpy as np
import safetensors
from etils import epath

from vocoder_tpu.base.errors import Explained, Refusal, require
from vocoder_tpu.convert.pickles import ArrayUnpickler, HoldsCode, PickledArray, unpickle
from vocoder_tpu.convert.tensors import StateDict
from vocoder_tpu.storage.files import local_copy

TORCH_MAGIC = 0x1950A86A20F9469CFC6C  # The first pickle of a file from before PyTorch 1.6.
SAFETENSORS_FLOATS = {"F64": np.float64, "F32": np.float32, "F16": np.float16, "BF16": jnp.bfloat16}


def read_tensors(path: epath.Path) -> StateDict:
    """In float32. The keys of nested dicts and lists are joined with dots."""
    try:
        with local_copy(path) as local, open(local, "rb") as file:
            return dict(arrays_in(read_any(path, file)))
    except (MemoryError, Explained):
        raise
    except HoldsCode as code:
        raise Refusal(
            f"{path} holds code ({code}) as well as weights, and none was run. Get a checkpoint "
            "that holds only the generator's state_dict()."
        ) from None
    except Exception as error:  # A damaged pickle can raise almost anything.
        raise Refusal(
            f"{path} is cut short, unreadable or not a checkpoint ({type(error).__name__}). "
            "Download or copy it again."
        ) from None


def read_any(path: epath.Path, file: IO[bytes]) -> Any:
    """By its first bytes, as a checkpoint's suffix says little."""
    start = file.read(32)
    file.seek(0)
    require(
        not start.startswith(b"version https://git-lfs"),
        f"{path} is a Git LFS pointer, not the weights. Run `git lfs pull` in its repository.",
    )
    if start.startswith(b"PK\x03\x04"):
        return read_torch_zip(zipfile.ZipFile(file))
    if start.startswith(b"\x93NUMPY"):  # Of a dict, which is pickled after a line of header.
        file.seek(10 + int.from_bytes(start[8:10], "little"))
        return unpickle(file).value[0]
    if start[8:9] == b"{":
        return read_safetensors(file.read())
    first = unpickle(file)
    return read_torch_stream(file) if isinstance(first, int) and first == TORCH_MAGIC else first


def read_safetensors(content: bytes) -> StateDict:
    return {
        key: np.frombuffer(each["data"], SAFETENSORS_FLOATS[each["dtype"]]).reshape(each["shape"])
        for key, each in safetensors.deserialize(content)
        if each["dtype"] in SAFETENSORS_FLOATS
    }


class TorchUnpickler(ArrayUnpickler):
    """PyTorch's pickle refers by key to storages, whose bytes lie outside it."""

    def __init__(self, file: IO[bytes], storage: Callable[[str, str, int], np.ndarray]) -> None:
        super().__init__(file)
        self.storage = storage
        self.storages: StateDict = {}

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


def arrays_in(saved: Any, *path: str) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(saved, PickledArray):
        saved = saved.value
    if isinstance(saved, Mapping | list | tuple):
        for name, value in saved.items() if isinstance(saved, Mapping) else enumerate(saved):
            yield from arrays_in(value, *path, str(name))
    elif isinstance(saved, np.ndarray) and (
        jnp.issubdtype(saved.dtype, jnp.floating) or saved.dtype == bool
    ):
        yield ".".join(path), saved.astype(np.float32, copy=False)

"""Reading a checkpoint's tensors without PyTorch: from its files, safetensors or a pickle."""

from collections.abc import Iterator, Mapping
from typing import IO, Any

import jax.numpy as jnp
import numpy as np
import safetensors
from etils import epath

from vocoder_tpu.base.errors import Explained, Refusal
from vocoder_tpu.convert.tensors import StateDict
from vocoder_tpu.formats.model_folder import refuse_lfs_pointer
from vocoder_tpu.storage.files import local_copy
from vocoder_tpu.storage.pickles import HoldsCode, PickledArray, unpickle
from vocoder_tpu.storage.torch_files import read_torch_or_pickle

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
    refuse_lfs_pointer(path, start)
    if start.startswith(b"\x93NUMPY"):  # Of a dict, which is pickled after a line of header.
        file.seek(10 + int.from_bytes(start[8:10], "little"))
        return unpickle(file).value[0]
    if start[8:9] == b"{":
        return read_safetensors(file.read())
    return read_torch_or_pickle(file)


def read_safetensors(content: bytes) -> StateDict:
    return {
        key: np.frombuffer(each["data"], SAFETENSORS_FLOATS[each["dtype"]]).reshape(each["shape"])
        for key, each in safetensors.deserialize(content)
        if each["dtype"] in SAFETENSORS_FLOATS
    }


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

"""Reading the arrays in a pickle, without importing or calling anything that the pickle names.

Each name that a checkpoint needs is answered from a table, with a stand-in that only builds data.
"""

import collections
import fnmatch
import pickle
from typing import IO, Any

import jax.numpy as jnp
import numpy as np

# What trainers save beside the weights: settings, paths, dates and optimizers. They are skipped.
SKIPPED = (
    *("argparse.Namespace", "pathlib.*Path", "datetime.*", "types.SimpleNamespace", "typing.Any"),
    *(
        f"builtins.{name}"
        for name in ["dict", "list", "tuple", "set", "frozenset", "int", "long", "float", "bool"]
    ),
    *("collections.Counter", "collections.defaultdict", "*.AttrDict", "*.AttributeDict"),
    *("torch.Size", "torch.device", "torch.*float*", "omegaconf.*", "opax.*", "TTS.*"),
)
STORAGES = {
    **{"Float": np.float32, "Double": np.float64, "Half": np.float16, "BFloat16": jnp.bfloat16},
    **{"Long": np.int64, "Int": np.int32, "Short": np.int16, "Char": np.int8, "Byte": np.uint8},
    **{"Bool": np.bool_, "ComplexFloat": np.complex64},
}


class HoldsCode(Exception):
    """Its argument is the name that the pickle asked for."""


class Skipped:
    """Takes whatever a pickle does to an object, and keeps none of it."""

    def __init__(self, *_: Any) -> None: ...
    def __setstate__(self, _: Any) -> None: ...
    def __setitem__(self, *_: Any) -> None: ...
    def extend(self, _: Any) -> None: ...


class PickledDtype:
    def __init__(self, code: str, *_: Any) -> None:
        self.code = code

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.code = state[1] + self.code  # The byte order.


class PickledArray:
    """NumPy's own constructors would also make an array of pointers out of a file's bytes."""

    def __init__(self, *_: Any) -> None:
        self.value: Any = None

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, dtype, by_columns, data = state
        is_objects = isinstance(data, list)
        self.value = data if is_objects else from_buffer(data, dtype, shape, "CF"[by_columns])


def from_buffer(data: bytes, dtype: PickledDtype, shape: tuple[int, ...], order: Any) -> np.ndarray:
    return np.frombuffer(data, dtype.code).reshape(shape, order=order)


def jax_array(_: Any, __: Any, state: tuple[Any, ...], *___: Any) -> PickledArray:
    array = PickledArray()
    array.__setstate__(state)
    return array


def torch_tensor(storage: np.ndarray, offset: int, shape: Any, strides: Any, *_: Any) -> np.ndarray:
    """NumPy checks that the view lies inside the storage."""
    if not isinstance(storage, np.ndarray):
        raise pickle.UnpicklingError
    size, bytes_ = storage.itemsize, storage.view(np.uint8)
    return np.ndarray(shape, storage.dtype, bytes_, offset * size, [size * n for n in strides])


STAND_INS: dict[str, Any] = {
    "collections.OrderedDict": collections.OrderedDict,
    "_codecs.encode": lambda text, _: text.encode("latin1"),  # How protocol 2 holds bytes.
    "numpy.dtype": PickledDtype,
    "numpy.ndarray": Skipped,
    "numpy.core.multiarray._reconstruct": PickledArray,
    "numpy.core.multiarray.scalar": Skipped,
    "numpy.core.numeric._frombuffer": from_buffer,
    "jax._src.array._reconstruct_array": jax_array,
    "jax._src.device_array.reconstruct_device_array": jax_array,
    "torch._utils._rebuild_tensor_v2": torch_tensor,
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
} | {f"torch.{name}Storage": np.dtype(dtype).name for name, dtype in STORAGES.items()}


class ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy._core", "numpy.core").replace("__builtin__", "builtins")
        wanted = f"{module}.{name}"
        if wanted in STAND_INS:
            return STAND_INS[wanted]
        if any(fnmatch.fnmatchcase(wanted, pattern) for pattern in SKIPPED):
            return Skipped
        raise HoldsCode(wanted)


def unpickle(file: IO[bytes]) -> Any:
    return ArrayUnpickler(file).load()

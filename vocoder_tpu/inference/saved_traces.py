"""Keeping traced programs between processes.

JAX's own cache saves compiling, but a short command spends most of its time on tracing.
"""

import contextlib
import hashlib
import importlib
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import flax
import jax
import jaxlib
from llvmlite import binding

from vocoder_tpu.kernels import native
from vocoder_tpu.storage.caches import source_digest
from vocoder_tpu.storage.files import write_whole

CHECKSUM_BYTES = hashlib.sha256().digest_size  # A file starts with the SHA-256 of the rest.


def circumstances() -> str:
    """All that a trace depends on, beside its arguments and this package's source."""
    settings = sorted(item for item in os.environ.items() if item[0].startswith(("JAX", "NUMBA")))
    machine = jax.default_backend(), jax.enable_x64.value, binding.get_host_cpu_features().flatten()
    return repr((jax.__version__, jaxlib.__version__, flax.__version__, settings, machine))


def read_trace(path: Path) -> bytes | None:
    """None if it is missing, unreadable or damaged."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    checksum, trace = content[:CHECKSUM_BYTES], content[CHECKSUM_BYTES:]
    return trace if hashlib.sha256(trace).digest() == checksum else None


def write_trace(path: Path, trace: bytes) -> None:
    with contextlib.suppress(OSError):  # Then the next process traces again.
        write_whole(path, hashlib.sha256(trace).digest() + trace)


class SavedTraces:
    """Calls `function(static, params, carry, ...)`, which returns the next carry and an array."""

    def __init__(self, function: Callable[..., Any], folder: Path) -> None:
        self._function, self._folder = function, folder
        self._programs: dict[Any, Callable[..., Any]] = {}
        self._loading = threading.Lock()

    def __call__(self, static: Any, *arrays: Any) -> Any:
        leaves, tree = jax.tree.flatten(arrays)
        signature = static, tree, tuple((leaf.shape, leaf.dtype) for leaf in leaves)
        if signature not in self._programs:
            with self._loading:  # Another thread may be loading the same one.
                if signature not in self._programs:
                    self._programs[signature] = self._load(signature, leaves)
        return jax.tree.unflatten(
            jax.tree.structure((arrays[1], 0)), self._programs[signature](*leaves)
        )

    def _load(self, signature: Any, leaves: list[Any]) -> Callable[..., Any]:
        static, tree, _ = signature
        flat = jax.jit(lambda *xs: jax.tree.leaves(self._function(static, *tree.unflatten(xs))))
        if (source := source_digest()) is None:
            return flat
        key = f"{source}{circumstances()}{signature}"
        path = self._folder / hashlib.sha256(key.encode()).hexdigest()
        if (trace := read_trace(path)) is None:
            unchecked = [jax.export.DisabledSafetyCheck.custom_call(native.TARGET)]
            trace = bytes(jax.export.export(flat, disabled_checks=unchecked)(*leaves).serialize())
            write_trace(path, trace)
        exported = jax.export.deserialize(bytearray(trace))
        if native.TARGET.encode() in exported.mlir_module_serialized:
            importlib.import_module("vocoder_tpu.kernels.native.handler")
        return jax.jit(exported.call)

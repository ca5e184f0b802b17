"""Keeping traced programs between processes.

JAX's own cache saves compiling, but a short command spends most of its time on tracing.
"""

import functools
import hashlib
import importlib
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
from llvmlite import binding

from vocoder_tpu.kernels.native import TARGET
from vocoder_tpu.storage.caches import source_digest
from vocoder_tpu.storage.files import write_whole


@functools.cache
def circumstances() -> str:
    """All that a trace depends on, beside its arguments."""
    settings = sorted(item for item in os.environ.items() if item[0].startswith(("JAX", "NUMBA")))
    machine = jax.default_backend(), jax.enable_x64.value, binding.get_host_cpu_features().flatten()
    return repr((source_digest(), jax.__version__, settings, machine))


class SavedTraces:
    """Calls `function(static, *arrays)`, which must return `(like arrays[1], an array)`."""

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
        path = self._folder / hashlib.sha256(f"{circumstances()}{signature}".encode()).hexdigest()
        if not path.exists():
            flat = jax.jit(lambda *xs: jax.tree.leaves(self._function(static, *tree.unflatten(xs))))
            unchecked = [jax.export.DisabledSafetyCheck.custom_call(TARGET)]
            write_whole(
                path, bytes(jax.export.export(flat, disabled_checks=unchecked)(*leaves).serialize())
            )
        exported = jax.export.deserialize(bytearray(path.read_bytes()))
        if TARGET.encode() in exported.mlir_module_serialized:
            importlib.import_module("vocoder_tpu.kernels.native.handler")
        return jax.jit(exported.call)

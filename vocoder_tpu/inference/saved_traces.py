"""Keeping traced programs between processes.

JAX's own cache saves compiling, but a short command spends most of its time on tracing, and so
does a training job that restarts.
"""

import contextlib
import functools
import hashlib
import importlib
import os
import threading
from collections.abc import Callable
from typing import Any

import flax
import jax
import jaxlib
from etils import epath
from llvmlite import binding

from vocoder_tpu.base.errors import BucketFailure
from vocoder_tpu.kernels import native
from vocoder_tpu.storage.caches import source_digest
from vocoder_tpu.storage.files import absolute, read_bytes, write_whole

CHECKSUM_BYTES = hashlib.sha256().digest_size  # A file starts with the SHA-256 of the rest.
# `function(carry, ...)` returns the next carry, and arrays in plain tuples, lists and dicts.
Function = Callable[..., tuple[Any, Any]]


def trace_folder() -> epath.Path | None:
    """In JAX's cache of compiled programs, if it has one."""
    cache = jax.config.values["jax_compilation_cache_dir"]
    return absolute(cache) / "traces" if cache else None


def circumstances() -> str:
    """All that a trace depends on, beside its arguments and this package's source."""
    versions = jax.__version__, jaxlib.__version__, flax.__version__
    settings = sorted(item for item in os.environ.items() if item[0].startswith(("JAX", "NUMBA")))
    machine = jax.default_backend(), jax.enable_x64.value, binding.get_host_cpu_features().flatten()
    return repr((versions, settings, machine))


def read_trace(path: epath.Path) -> bytes | None:
    """None if it is missing, unreadable or damaged."""
    try:
        content = read_bytes(path)
    except (OSError, BucketFailure):
        return None
    checksum, trace = content[:CHECKSUM_BYTES], content[CHECKSUM_BYTES:]
    return trace if hashlib.sha256(trace).digest() == checksum else None


def write_trace(path: epath.Path, trace: bytes) -> None:
    with contextlib.suppress(OSError, BucketFailure):  # Then the next process traces again.
        write_whole(path, hashlib.sha256(trace).digest() + trace)


def traced_once(function: Function, arguments: Any, name: str, folder: epath.Path) -> Function:
    """`function`, for arguments of those shapes, as the first process to need it traced it.

    `name` must spell out whatever else it depends on, beside this package's source.
    """
    if (source := source_digest()) is None:
        return function
    leaves, tree = jax.tree.flatten(arguments)
    key = f"{source}{circumstances()}{name}{tree}{[(x.shape, x.dtype) for x in leaves]}"
    path = folder / hashlib.sha256(key.encode()).hexdigest()
    if (trace := read_trace(path)) is None:

        def flat(*leaves: jax.Array) -> tuple[list[jax.Array], Any]:
            carry, results = function(*jax.tree.unflatten(tree, leaves))
            return jax.tree.leaves(carry), results

        unchecked = [jax.export.DisabledSafetyCheck.custom_call(native.TARGET)]
        exported = jax.export.export(jax.jit(flat), disabled_checks=unchecked)(*leaves)
        trace = bytes(exported.serialize())
        if jax.process_index() == 0:
            write_trace(path, trace)
    exported = jax.export.deserialize(bytearray(trace))
    if native.TARGET.encode() in exported.mlir_module_serialized:
        importlib.import_module("vocoder_tpu.kernels.native.handler")

    def call(*arguments: Any) -> tuple[Any, Any]:
        carry, results = exported.call(*jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(arguments[0]), carry), results

    return call


class SavedTraces:
    """Calls `function(static, carry, ...)` as `jax.jit` would, with each trace kept in `folder`."""

    def __init__(self, function: Function, folder: epath.Path) -> None:
        self._function, self._folder = function, folder
        self._programs: dict[Any, Function] = {}
        self._loading = threading.Lock()

    def __call__(self, static: Any, *arrays: Any) -> tuple[Any, Any]:
        leaves, tree = jax.tree.flatten(arrays)
        signature = static, tree, tuple((leaf.shape, leaf.dtype) for leaf in leaves)
        if signature not in self._programs:  # A loaded program need not wait for the lock.
            with self._loading:  # Another thread may be loading the same one.
                if signature not in self._programs:
                    function = functools.partial(self._function, static)
                    traced = traced_once(function, arrays, repr(static), self._folder)
                    self._programs[signature] = jax.jit(traced)
        return self._programs[signature](*arrays)

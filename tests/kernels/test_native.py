"""The Numba convolution against XLA's own."""

import contextlib
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jaxlib
import numpy as np
import pytest

from vocoder_tpu.kernels.convolve import convolve
from vocoder_tpu.kernels.fused import FusedOps
from vocoder_tpu.kernels.native import KNOWN_JAXLIBS, handler
from vocoder_tpu.kernels.native import plan as planning
from vocoder_tpu.kernels.native.butterflies import TILES, TOOM_COOK_TAPS
from vocoder_tpu.kernels.native.forward import by_plan
from vocoder_tpu.kernels.plain import plain
from vocoder_tpu.kernels.sweep import Sweep
from vocoder_tpu.kernels.target import forward_only, lowering_for, pure_jax


@pytest.mark.parametrize(("seed", "tile"), list(enumerate([0, *TILES] * 8)))
def test_equals_the_plain_form(seed, tile):
    rng = np.random.default_rng(seed)
    taps = TOOM_COOK_TAPS if tile == TILES[0] else int(rng.integers(1, tile or 12))
    dilation, batch = int(rng.choice([1, 2, 3, 5, 12])), int(rng.integers(1, 4))
    length = (taps - 1) * dilation + int(rng.choice([2, 37, 3001]))
    padding = int(rng.integers(-1, 4)), int(rng.integers(4))
    inputs, features = map(int, rng.choice([1, 8, 16, 18, 48, 80], 2))
    sweep = Sweep(length, taps, 1, dilation, padding)

    def draw(*shape):
        return rng.normal(size=shape).astype("f")

    x, kernel = draw(batch, length, inputs), draw(taps, inputs, features)
    # Clips that cover the window, end inside it, or miss it.
    clip = tuple(np.sort(rng.integers(-length, 2 * length, (2, batch, 1)), axis=0))
    choices = {
        "slope": 0.1,
        "inside": clip,
        "bias": draw(features),
        "skip": draw(batch, sweep.outputs + int(rng.integers(5)), features),
    }
    fused = FusedOps(**{name: x for name, x in choices.items() if rng.random() < 0.6})
    plan = planning.make_plan(sweep, batch, inputs, features, tile)
    actual = np.asarray(jax.jit(lambda x: by_plan(x, kernel, fused, plan))(x))
    expected = jax.jit(
        lambda x: fused.after(plain(fused.before(x), kernel, (1,), (padding,), (dilation,)))
    )(x)
    assert actual.shape == expected.shape
    assert np.linalg.norm(actual - expected) <= 1e-5 * np.linalg.norm(expected)


X = np.random.default_rng(0).normal(size=(1, 2000, 64)).astype("f")


@jax.jit
def layer(x):
    return convolve(x, x[0, :448].reshape(7, 64, 64), strides=(1,), padding=((3, 3),))


def test_is_used_only_on_a_cpu_and_never_where_jax_must_be_pure():
    for context, expected in [
        (forward_only, True),
        (contextlib.nullcontext, True),
        (pure_jax, False),
        (lambda: lowering_for("portable"), False),
        (lambda: lowering_for("tpu"), False),
    ]:
        with context():
            assert ("custom_call" in layer.lower(X).as_text()) == expected


def test_an_unknown_jaxlib_gets_xlas_convolution(monkeypatch):
    with forward_only():
        expected = layer(X)
        monkeypatch.setattr(jaxlib, "__version__", "0.99.0")
        fresh = jax.jit(lambda x: layer.__wrapped__(x))
        assert "custom_call" not in fresh.lower(X).as_text()
        assert np.linalg.norm(fresh(X) - expected) <= 1e-5 * np.linalg.norm(expected)


def test_every_locked_jaxlib_is_known():
    lock = (Path(__file__).parents[2] / "requirements/lock.txt").read_text()
    assert set() < set(re.findall(r"^jaxlib==(\S+)", lock, re.MULTILINE)) <= set(KNOWN_JAXLIBS)


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_the_offsets_are_those_of_jaxlibs_header():
    words = {
        "CallFrame, extension_start": handler.EXTENSION,
        "CallFrame, api": handler.API,
        "CallFrame, ctx": handler.CONTEXT,
        "CallFrame, args.size": handler.COUNT,
        "CallFrame, args.args": handler.ARGUMENTS,
        "CallFrame, rets.rets": handler.RESULTS,
        "Buffer, data": handler.DATA,
        "Api, XLA_FFI_Error_Create": handler.CREATE_ERROR,
        "Api, XLA_FFI_ThreadPool_Schedule": handler.SCHEDULE,
        "Api, XLA_FFI_ThreadPool_NumThreads": handler.COUNT_THREADS,
        "Metadata_Extension, metadata": handler.METADATA,
        "Metadata, api_version.major_version": handler.VERSION,
        "Error_Create_Args, message": 2,
        "ThreadPool_Schedule_Args, task": 3,
        "ThreadPool_NumThreads_Args, num_threads": 3,
    }
    values = {f"offsetof(XLA_FFI_{field})": 8 * word for field, word in words.items()} | {
        "XLA_FFI_Error_Create_Args_STRUCT_SIZE": handler.ERROR_BYTES,
        "XLA_FFI_ThreadPool_Schedule_Args_STRUCT_SIZE": handler.SCHEDULE_BYTES,
        "XLA_FFI_ThreadPool_NumThreads_Args_STRUCT_SIZE": handler.COUNT_BYTES,
        "XLA_FFI_Error_Code_RESOURCE_EXHAUSTED": handler.RESOURCE_EXHAUSTED,
        "XLA_FFI_API_MAJOR": handler.API_VERSION % 2**32,
    }
    checks = "".join(f"static_assert({name} == {value});\n" for name, value in values.items())
    flags = ["-std=c++17", "-fpermissive", "-fsyntax-only", f"-I{jax.ffi.include_dir()}"]
    source = f"#include <xla/ffi/api/c_api.h>\n{checks}"
    subprocess.run(["c++", *flags, "-xc++", "-"], input=source, text=True, check=True)


def test_a_failed_allocation_is_an_error():
    kernel, sweep = X[0, :448].reshape(7, 64, 64), Sweep(2000, 7, 1, 1, (3, 3))
    # Four times this, as a size_t, is more than any machine has.
    greedy = planning.best_plan(sweep, 1, 64, 64)._replace(scratch=-(2**30))
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"RESOURCE_EXHAUSTED.*memory"):
        np.asarray(jax.jit(lambda x: by_plan(x, kernel, FusedOps(), greedy))(X))


def test_calls_from_many_threads_give_the_same_bits():
    with forward_only():
        compiled = layer.lower(X).compile()
    with ThreadPoolExecutor(8) as pool:
        outputs = set(pool.map(lambda _: np.asarray(compiled(X)).tobytes(), range(64)))
    assert len(outputs) == 1

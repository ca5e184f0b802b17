"""The three ways that we hand a function to Numba."""

import contextlib
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import caching, cgutils
from numba.extending import intrinsic

from vocoder_tpu.storage.caches import source_digest

# For what only Numba calls. Without wrappers for Python, it compiles sooner.
_OPTIONS: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
inner = numba.njit(error_model="numpy", **_OPTIONS)


class ForgivingCache(caching.FunctionCache):
    """Numba's cache on disk, where a file that cannot be read or written is only a miss."""

    @contextlib.contextmanager
    def _guard_against_spurious_io_errors(self) -> Any:
        try:
            yield
        except Exception:  # Unpickling a damaged file can raise anything.
            with contextlib.suppress(OSError):
                self.flush()


def cached(compiled: Any) -> Any:
    """Keeps the code of a Numba function on disk, if it can. Apply it before that is compiled."""
    if digest := source_digest():
        # The name is part of Numba's key. Of the source, it watches only the function's own file.
        compiled.__wrapped__.__qualname__ += f"_{digest}"
        with contextlib.suppress(RuntimeError):  # No folder for it can be written.
            compiled._cache = ForgivingCache(compiled.__wrapped__)
    return compiled


def instruction(result: types.Type = types.none) -> Callable[[Callable[..., Any]], Any]:
    """Makes `emit(builder, *operands)` callable from Numba. An array arrives as its address."""

    def declare(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
            def operand(kind: types.Type, value: ir.Value) -> ir.Value:
                if isinstance(kind, types.Array):
                    return context.make_array(kind)(context, builder, value).data
                if isinstance(kind, types.Number):
                    wanted = types.int64 if isinstance(kind, types.Integer) else types.float32
                    return context.cast(builder, value, kind, wanted)
                return value

            operands = map(operand, signature.args[0], cgutils.unpack_tuple(builder, values[0]))
            value = emit(builder, *operands)
            return context.get_dummy_value() if result is types.none else value

        def typed(context: Any, *operands: types.Type) -> Any:
            return result(types.StarArgTuple.from_types(operands)), generate

        return intrinsic(typed)

    return declare

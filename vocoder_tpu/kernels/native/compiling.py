"""The three ways that we hand a function to Numba."""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from vocoder_tpu.storage.caches import source_digest

# For what only Numba calls. Without wrappers for Python, it compiles sooner.
_OPTIONS: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
inner = numba.njit(error_model="numpy", **_OPTIONS)


def cached(compiler: Callable[..., Any], *arguments: Any, **options: Any) -> Callable[..., Any]:
    """The decorator `compiler(*arguments, **options)`, keeping its code on disk if it can."""

    def decorate(function: Callable[..., Any]) -> Any:
        # The name is part of Numba's key. Of the source, it watches only the function's own file.
        function.__qualname__ += f"_{source_digest()}"
        try:
            return compiler(*arguments, cache=True, **options)(function)
        except RuntimeError:  # Neither the package's folder nor the user's cache can be written.
            return compiler(*arguments, **options)(function)

    return decorate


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

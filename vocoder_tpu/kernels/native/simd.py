"""A vector of 16 floats for Numba, which LLVM maps to AVX-512, AVX2 or NEON registers.

Vectors take `+ - * /`, with each other or with numbers. Offsets count floats from an array's
start, and nothing checks them.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from vocoder_tpu.kernels.native.compiling import instruction

LANES = 16
QUAD = 4
FLOATS = ir.VectorType(ir.FloatType(), LANES)
INTEGERS = ir.VectorType(ir.IntType(32), LANES)


class Vector(types.Type):
    pass


VECTOR = Vector("float32x16")
register_model(Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, FLOATS))


def _shuffle(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, lanes: Any) -> ir.Value:
    return builder.shuffle_vector(a, b, ir.VectorType(ir.IntType(32), len(lanes))(list(lanes)))


def spread(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    if x.type == FLOATS:
        return x
    first = builder.insert_element(FLOATS(ir.Undefined), x, ir.IntType(32)(0))
    return _shuffle(builder, first, first, [0] * LANES)


def vector_at(
    builder: ir.IRBuilder, array: ir.Value, offset: ir.Value, lanes: int = LANES
) -> ir.Value:
    pointer = ir.VectorType(ir.FloatType(), lanes).as_pointer()
    return builder.bitcast(builder.gep(array, [offset]), pointer)


def multiply_add(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
    return builder.fadd(builder.fmul(a, b, flags=["contract"]), c, flags=["contract"])


def _larger(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _reduce(builder: ir.IRBuilder, x: ir.Value, combine: Callable[..., ir.Value]) -> ir.Value:
    for distance in (8, 4, 2, 1):
        x = combine(builder, x, _shuffle(builder, x, x, [i ^ distance for i in range(LANES)]))
    return builder.extract_element(x, ir.IntType(32)(0))


def _define_operator(function: Callable[[Any, Any], Any], name: str) -> None:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        a, b = (
            x if kind == VECTOR else spread(builder, context.cast(builder, x, kind, types.float32))
            for kind, x in zip(signature.args, values)
        )
        # A product may fuse with a sum, but nothing is reordered: `exp` relies on that.
        return getattr(builder, name)(a, b, flags=["contract"])

    type_callable(function)(lambda context: lambda a, b: VECTOR if VECTOR in (a, b) else None)
    for kinds in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(function, *kinds)(generate)


for _name, _llvm in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define_operator(getattr(operator, _name), _llvm)


@instruction(VECTOR)
def full(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    return spread(builder, value)


@instruction(VECTOR)
def load(builder: ir.IRBuilder, array: ir.Value, offset: ir.Value) -> ir.Value:
    return builder.load(vector_at(builder, array, offset), align=4)


@instruction()
def store(builder: ir.IRBuilder, array: ir.Value, offset: ir.Value, x: ir.Value) -> None:
    builder.store(x, vector_at(builder, array, offset), align=4)


@instruction(VECTOR)
def load_quad(builder: ir.IRBuilder, array: ir.Value, offset: ir.Value) -> ir.Value:
    """Four floats, four times over."""
    quad = builder.load(vector_at(builder, array, offset, QUAD), align=4)
    return _shuffle(builder, quad, quad, [*range(QUAD)] * QUAD)


@instruction()
def store_quads(builder: ir.IRBuilder, array: ir.Value, x: ir.Value, *offsets: ir.Value) -> None:
    """Each quarter of `x`, at its own offset."""
    for i, offset in enumerate(offsets):
        quad = _shuffle(builder, x, x, range(QUAD * i, QUAD * (i + 1)))
        builder.store(quad, vector_at(builder, array, offset, QUAD), align=4)


@instruction(VECTOR)
def add_pairs(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    """The sums of neighbouring lanes: eight from `a`, then eight from `b`."""
    return builder.fadd(*(_shuffle(builder, a, b, range(i, 2 * LANES, 2)) for i in (0, 1)))


@instruction(VECTOR)
def maximum(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return _larger(builder, a, spread(builder, b))


@instruction(types.float32)
def largest(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    return _reduce(builder, x, _larger)


@instruction(types.float32)
def total(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    return _reduce(builder, x, ir.IRBuilder.fadd)


@instruction(VECTOR)
def exp(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """To float32 rounding from -87 to 88, and exactly 0 below -88.

    With `n` the integer nearest to `x / ln 2`, it is `2 ** n` times a series in `x - n ln 2`.
    """

    def constant(value: float) -> ir.Value:
        return FLOATS([value] * LANES)

    x = _larger(builder, x, constant(-88.0))
    # Adding this rounds to an integer, and leaves the exponent of `2 ** n` in the low bits.
    rounder = constant(1.5 * 2**23 + 127)
    rounded = multiply_add(builder, x, constant(1 / math.log(2)), rounder)
    n = builder.fsub(rounded, rounder)
    for part in (355 / 512, math.log(2) - 355 / 512):  # The first product is exact.
        x = multiply_add(builder, n, constant(-part), x)
    series = constant(1 / math.factorial(7))
    for power in reversed(range(7)):
        series = multiply_add(builder, series, x, constant(1 / math.factorial(power)))
    scale = builder.shl(builder.bitcast(rounded, INTEGERS), INTEGERS([23] * LANES))
    return builder.fmul(series, builder.bitcast(scale, FLOATS))

"""What Numba has no words for: raw memory, atomics and function pointers. Nothing is checked."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from vocoder_tpu.kernels.native.compiling import instruction

WORD = ir.IntType(64)


def pointer(builder: ir.IRBuilder, address: ir.Value, kind: ir.Type, index: ir.Value) -> ir.Value:
    cast = builder.inttoptr if address.type == WORD else builder.bitcast
    return builder.gep(cast(address, kind.as_pointer()), [index])


@instruction(types.int64)
def read(builder: ir.IRBuilder, address: ir.Value, index: ir.Value) -> ir.Value:
    return builder.load_atomic(pointer(builder, address, WORD, index), "acquire", 8)


def int32_reader(count: int) -> Any:
    """A function from an address to a tuple of the `count` integers there."""

    def emit(builder: ir.IRBuilder, address: ir.Value) -> ir.Value:
        places = (pointer(builder, address, ir.IntType(32), WORD(i)) for i in range(count))
        return cgutils.pack_array(builder, [builder.sext(builder.load(p), WORD) for p in places])

    return instruction(types.UniTuple(types.int64, count))(emit)


@instruction(types.CPointer(types.float32))
def floats(builder: ir.IRBuilder, address: ir.Value, offset: ir.Value) -> ir.Value:
    """A pointer, which can be indexed, to `offset` floats after an address or another pointer."""
    return pointer(builder, address, ir.FloatType(), offset)


@instruction()
def write(builder: ir.IRBuilder, address: ir.Value, index: ir.Value, word: ir.Value) -> None:
    builder.store(word, pointer(builder, address, WORD, index))


@instruction(types.int64)
def on_stack(builder: ir.IRBuilder, *words: ir.Value) -> ir.Value:
    """The address of a struct of `words`, which lasts until the caller returns."""
    struct = cgutils.alloca_once_value(builder, cgutils.pack_array(builder, words))
    return builder.ptrtoint(struct, WORD)


@instruction(types.int64)
def fetch_add(builder: ir.IRBuilder, address: ir.Value, index: ir.Value, by: ir.Value) -> ir.Value:
    return builder.atomic_rmw("add", pointer(builder, address, WORD, index), by, "acq_rel")


@instruction(types.int64)
def call(builder: ir.IRBuilder, address: ir.Value, *words: ir.Value) -> ir.Value:
    kind = ir.FunctionType(WORD, [WORD] * len(words))
    return builder.call(builder.inttoptr(address, kind.as_pointer()), words)


def symbol(name: str) -> Any:
    """A function that gives the address of the C function `name`, and survives the disk cache."""

    def emit(builder: ir.IRBuilder) -> ir.Value:
        function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(WORD, []), name)
        return builder.ptrtoint(function, WORD)

    return instruction(types.int64)(emit)


def floats_on_stack(count: int) -> Any:
    """A function that gives a pointer to `count` floats, which last until its caller returns."""

    def emit(builder: ir.IRBuilder) -> ir.Value:
        space = cgutils.alloca_once(builder, ir.ArrayType(ir.FloatType(), count), zfill=False)
        space.align = 64
        return pointer(builder, space, ir.FloatType(), WORD(0))

    return instruction(types.CPointer(types.float32))(emit)

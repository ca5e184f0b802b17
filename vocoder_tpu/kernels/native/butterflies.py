"""Winograd's matrices as straight-line code, on a vector of channels at each position.

A tile of 32 takes about 250 operations this way, where its matrix has 1,500 entries.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from llvmlite import ir

from vocoder_tpu.kernels.native.compiling import instruction
from vocoder_tpu.kernels.native.machine import WORD
from vocoder_tpu.kernels.native.simd import FLOATS, LANES, multiply_add, vector_at
from vocoder_tpu.kernels.winograd_matrices import LONGEST_TOOM_COOK, winograd_matrices

TILES = (8, 16, 24, 32)
TOOM_COOK_TAPS = 3  # Its `merge` depends on the taps. A Fourier one only loses rows as they grow.

Vectors = list[ir.Value]


def combine(builder: ir.IRBuilder, weights: Iterable[float], vectors: Iterable[Any]) -> ir.Value:
    """A weighted sum. LLVM turns weights of 1 and -1 into plain sums and differences."""
    terms = [(float(np.float32(w)), x) for w, x in zip(weights, vectors) if abs(w) > 1e-6]
    total = FLOATS([-0.0] * LANES)  # Unlike adding 0.0, adding this changes nothing.
    for weight, x in sorted(terms, key=lambda term: abs(term[0] - 1)):
        total = multiply_add(builder, x, FLOATS([weight] * LANES), total)
    return total


def apply(builder: ir.IRBuilder, matrix: np.ndarray, x: Vectors) -> Vectors:
    return [combine(builder, row, x) for row in matrix]


def hartley_matrix(size: int) -> np.ndarray:
    """It is symmetric, and its square is `size` times the identity."""
    angles = 2 * np.pi / size * np.outer(np.arange(size), np.arange(size))
    return np.cos(angles) + np.sin(angles)


def hartley(builder: ir.IRBuilder, x: Vectors) -> Vectors:
    """`hartley_matrix` times `x`, by halving (Bracewell, 1984)."""
    if len(x) % 2:
        return apply(builder, hartley_matrix(len(x)), x)
    even, odd = hartley(builder, x[::2]), hartley(builder, x[1::2])
    angles = np.pi / len(odd) * np.arange(len(odd))
    turned = [
        combine(builder, (np.cos(angle), np.sin(angle)), (odd[k], odd[-k]))
        for k, angle in enumerate(angles)
    ]
    return [combine(builder, (1, sign), pair) for sign in (1, -1) for pair in zip(even, turned)]


def sparse_part(matrix: np.ndarray) -> np.ndarray:
    """What, after a Hartley transform, has the effect of `matrix`. Its entries are 0 and 1."""
    tile = matrix.shape[1]
    return np.round(matrix @ hartley_matrix(tile) / tile)


def emit_on_tile(builder: ir.IRBuilder, tile: int, load: Callable[[int], Vectors]) -> Vectors:
    matrix = winograd_matrices(tile, TOOM_COOK_TAPS).on_tile
    if tile <= LONGEST_TOOM_COOK:
        return apply(builder, matrix, load(tile))
    return apply(builder, sparse_part(matrix), hartley(builder, load(tile)))


def emit_merge(builder: ir.IRBuilder, tile: int, load: Callable[[int], Vectors]) -> Vectors:
    if tile <= LONGEST_TOOM_COOK:
        return apply(builder, winograd_matrices(tile, TOOM_COOK_TAPS).merge, load(tile))
    matrix = sparse_part(winograd_matrices(tile, 1).merge.T).T
    return hartley(builder, apply(builder, matrix, load(matrix.shape[1])))


def for_any_tile(emit_one: Callable[..., Vectors]) -> Any:
    """A function of a tile, a pointer to read and its step, and a pointer to write and its step."""

    def emit(builder: ir.IRBuilder, *operands: ir.Value) -> None:
        wanted, source, source_step, to, to_step = operands

        def place(start: ir.Value, step: ir.Value, i: int) -> ir.Value:
            return vector_at(builder, start, builder.mul(step, WORD(i)))

        def load(count: int) -> Vectors:
            return [builder.load(place(source, source_step, i), align=4) for i in range(count)]

        for tile in TILES:
            with builder.if_then(builder.icmp_signed("==", wanted, WORD(tile))):
                for i, x in enumerate(emit_one(builder, tile, load)):
                    builder.store(x, place(to, to_step, i), align=4)

    return instruction()(emit)


on_tile = for_any_tile(emit_on_tile)
merge = for_any_tile(emit_merge)  # May write a whole tile, of which only the first outputs count.

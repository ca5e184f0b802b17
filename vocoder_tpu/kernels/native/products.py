"""Matrix products, a block of registers at a time. Sizes and steps count floats."""

from typing import Any

import numba
from llvmlite import binding, ir
from numba.core import cgutils

from vocoder_tpu.kernels.native.compiling import inner, instruction
from vocoder_tpu.kernels.native.machine import WORD, floats
from vocoder_tpu.kernels.native.simd import FLOATS, LANES, multiply_add, spread, vector_at

_FEATURES = getattr(numba.config, "CPU_FEATURES", None) or binding.get_host_cpu_features().flatten()
# The largest block of sums that stays in registers.
BLOCK_ROWS, BLOCK_COLUMNS = (8, 2 * LANES) if "+avx512f" in _FEATURES else (6, LANES)

Strided = tuple[Any, int, int]  # A pointer, and the steps to the next row and the next tap.


def block_product(vectors: int) -> Any:
    """c[i, :] = the sum over t and k of a[i * a_row + t * a_tap + k] * b[t * b_tap + k * b_row, :].

    For `vectors * LANES` columns, and the first `rows` rows, up to `BLOCK_ROWS`.
    """

    def emit(builder: ir.IRBuilder, *operands: ir.Value) -> None:
        a, a_row, a_tap, b, b_row, b_tap, c, c_row, rows, taps, depth = operands
        add, times = builder.add, builder.mul

        def row_at(matrix: ir.Value, offset: ir.Value) -> list[ir.Value]:
            return [
                vector_at(builder, matrix, add(offset, WORD(j * LANES))) for j in range(vectors)
            ]

        # Rows beyond the last repeat it, so that there is no second loop for a remainder.
        last, wanted = builder.sub(rows, WORD(1)), map(WORD, range(BLOCK_ROWS))
        places = [builder.select(builder.icmp_signed("<", i, last), i, last) for i in wanted]
        sums = [
            [cgutils.alloca_once_value(builder, FLOATS(None)) for _ in range(vectors)]
            for _ in places
        ]
        starts = [builder.gep(a, [times(i, a_row)]) for i in places]
        with cgutils.for_range(builder, taps) as t, cgutils.for_range(builder, depth) as k:
            in_a = add(times(t.index, a_tap), k.index)
            in_b = add(times(t.index, b_tap), times(k.index, b_row))
            weights = [builder.load(place, align=4) for place in row_at(b, in_b)]
            for start, totals in zip(starts, sums):
                x = spread(builder, builder.load(builder.gep(start, [in_a])))
                for weight, total in zip(weights, totals):
                    builder.store(multiply_add(builder, x, weight, builder.load(total)), total)
        for i, totals in zip(places, sums):
            for place, total in zip(row_at(c, times(i, c_row)), totals):
                builder.store(builder.load(total), place, align=4)

    return instruction()(emit)


wide_block, narrow_block = block_product(BLOCK_COLUMNS // LANES), block_product(1)


@inner
def multiply(a: Strided, b: Strided, c: tuple[Any, int], sizes: tuple[int, int, int, int]) -> None:
    """c = the sum over taps of a @ b, for a `b` of `LANES` or `BLOCK_COLUMNS` columns."""
    rows, columns, depth, taps = sizes
    for i in range(0, rows, BLOCK_ROWS):
        left, to = floats(a[0], i * a[1]), floats(c[0], i * c[1])
        if columns == BLOCK_COLUMNS:
            wide_block(left, a[1], a[2], b[0], b[1], b[2], to, c[1], rows - i, taps, depth)
        else:
            narrow_block(left, a[1], a[2], b[0], b[1], b[2], to, c[1], rows - i, taps, depth)

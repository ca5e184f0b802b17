"""The layer, cut into items of work. Sizes and steps count floats."""

from collections import namedtuple
from typing import Any, NamedTuple

from vocoder_tpu.base import arrays
from vocoder_tpu.kernels.native import butterflies
from vocoder_tpu.kernels.native.compiling import inner
from vocoder_tpu.kernels.native.machine import floats, int32_reader
from vocoder_tpu.kernels.native.products import BLOCK_COLUMNS, multiply
from vocoder_tpu.kernels.native.simd import LANES, load, store

PACKED_INPUTS = 16
ceil_div = inner(arrays.ceil_div)


class Plan(NamedTuple):
    length: int
    before: int  # Padding.
    outputs: int
    skip_length: int  # 0 for none.
    inputs: int
    features: int
    width: int  # The features, filled to whole vectors.
    taps: int
    dilation: int
    tile: int  # 0 for the direct form.
    products: int  # For each tile. 0 in the direct form.
    run: int  # The outputs of one tile on each phase of the dilation. 1 in the direct form.
    item_outputs: int  # Whole runs.
    packers: int  # The first items each pack `PACKED_INPUTS` inputs of a tiled layer's kernel.
    items: int
    packed_step: int  # From one product to the next.
    positions: int  # The scratch space for an item's inputs or outputs, which comes first.
    slot: int  # The scratch space for one product.
    scratch: int


# Pointers. `starts` and `stops` hold int32s, the ends of each example's unmasked positions, and
# `packed` is (products, panels, inputs, the panel's features).
Buffers = namedtuple("Buffers", "starts stops slope x kernel on_kernel bias skip y packed")
read_int32, read_plan = int32_reader(1), int32_reader(len(Plan._fields))


@inner
def pack(p: Plan, at: Buffers, item: int) -> None:
    for i in range(item * PACKED_INPUTS, min((item + 1) * PACKED_INPUTS, p.inputs)):
        for first in range(0, p.width, BLOCK_COLUMNS):
            columns = min(p.width - first, BLOCK_COLUMNS)
            taps = (floats(at.kernel, i * p.width + first), p.inputs * p.width, 0)
            packed = (floats(at.packed, first * p.inputs + i * columns), p.packed_step)
            multiply((at.on_kernel, p.taps, 0), taps, packed, (p.products, columns, p.taps, 1))


@inner
def gather(p: Plan, at: Buffers, example: int, first: int, count: int, to: Any) -> None:
    """The activation of `count` positions of the input, with zeros for padding and the mask."""
    start = max(read_int32(floats(at.starts, example))[0], 0) - first
    stop = min(read_int32(floats(at.stops, example))[0], p.length) - first
    start = min(max(start, 0), count) * p.inputs
    stop = max(min(stop, count) * p.inputs, start)
    x, slope = floats(at.x, (example * p.length + first) * p.inputs), at.slope[0]
    for i in range(start):
        to[i] = 0
    for i in range(start, stop):
        to[i] = x[i] if x[i] >= 0 else slope * x[i]
    for i in range(stop, count * p.inputs + LANES):
        to[i] = 0


@inner
def mix_channels(p: Plan, x: Any, weights: Any, y: Any, rows: int) -> None:
    """With one product's packed weights or, in the direct form, with the kernel as it lies."""
    for first in range(0, p.width, BLOCK_COLUMNS):
        columns = min(p.width - first, BLOCK_COLUMNS)
        start, step, taps = (first * p.inputs, columns, 1) if p.tile else (first, p.width, p.taps)
        multiply(
            (x, p.inputs, p.dilation * p.inputs),
            (floats(weights, start), step, p.inputs * p.width),
            (floats(y, first), p.width),
            (rows, columns, p.inputs, taps),
        )


@inner
def convolve_tiles(p: Plan, packed: Any, x: Any, slots: Any, runs: int) -> None:
    """In place. The phases of a dilation lie side by side, so they pass for more channels.

    Whatever a run writes beyond its own end, the next one writes over.
    """
    step = p.dilation * p.inputs
    for run in range(runs):
        source, to = floats(x, run * p.run * p.inputs), floats(slots, p.slot + run * step)
        for j in range(0, step, LANES):
            butterflies.on_tile(p.tile, floats(source, j), step, floats(to, j), p.slot)
    for i in range(p.products):  # Each result takes the slot that the product before has left.
        slot, weights = floats(slots, i * p.slot), floats(packed, i * p.packed_step)
        mix_channels(p, floats(slot, p.slot), weights, slot, runs * p.dilation)
    step = p.dilation * p.width
    for run in range(runs):
        source, to = floats(slots, run * step), floats(x, run * p.run * p.width)
        for j in range(0, step, LANES):
            butterflies.merge(p.tile, floats(source, j), p.slot, floats(to, j), step)


@inner
def scatter(p: Plan, at: Buffers, example: int, first: int, count: int, sums: Any) -> None:
    """Adds the bias and the skip to `count` positions of the output."""
    y = floats(at.y, (example * p.outputs + first) * p.features)
    middle = example * p.skip_length + (p.skip_length - p.outputs) // 2
    skip = floats(at.skip, (middle + first) * p.features)
    # Lanes beyond the features spill into later rows, so the last few rows cannot use vectors.
    whole, row, j = max(count + 1 - ceil_div(p.width, p.features), 0), 0, 0
    for i in range(0, whole * p.width, LANES):
        total = load(sums, i) + load(at.bias, j)
        store(y, row + j, total + load(skip, row + j) if p.skip_length else total)
        row, j = (row, j + LANES) if j + LANES < p.width else (row + p.features, 0)
    for i in range(whole * p.features, count * p.features):
        row, j = divmod(i, p.features)
        value = sums[row * p.width + j] + at.bias[j]
        y[i] = value + skip[i] if p.skip_length else value


@inner
def convolve_rows(p: Plan, at: Buffers, item: int, scratch: Any) -> None:
    example, part = divmod(item, ceil_div(p.outputs, p.item_outputs))
    first, slots = part * p.item_outputs, floats(scratch, p.positions)
    count = min(p.item_outputs, p.outputs - first)
    runs = ceil_div(count, p.run)
    gather(p, at, example, first - p.before, runs * p.run + (p.taps - 1) * p.dilation, scratch)
    if p.tile:
        convolve_tiles(p, at.packed, scratch, slots, runs)
    else:
        mix_channels(p, scratch, at.kernel, slots, count)
    scatter(p, at, example, first, count, scratch if p.tile else slots)

"""The anti-aliased Snake and its gradient, on pieces that stay in the first-level cache.

A piece is up to `PIECE` outputs of one vector of channels. Its doubled signal starts `RADIUS`
samples early. Reading from clamped positions repeats the ends of the clip.
"""

import math
from collections import namedtuple
from typing import Any, NamedTuple

from vocoder_tpu.kernels.low_pass import LOW_PASS, PHASE_TAPS, RADIUS, TAPS
from vocoder_tpu.kernels.native.compiling import inner
from vocoder_tpu.kernels.native.machine import floats, floats_on_stack, int32_reader
from vocoder_tpu.kernels.native.simd import LANES, full, load, maximum, store
from vocoder_tpu.kernels.sine import PI_PARTS

PIECE = 96
ROUNDER = 1.5 * 2**23  # Adding this rounds a float32 to an integer.
SINE, COSINE = (
    tuple((-1) ** (power // 2) / math.factorial(power) for power in range(last, -1, -2))
    for last in (13, 12)
)


class Sizes(NamedTuple):
    backward: int
    batch: int
    length: int
    trim: int  # How much shorter the output is at each end.
    channels: int  # Whole vectors.


# Pointers. `ends` holds int32s: each example's first and last position, within `x`. Going
# backward, `y` is the gradient of `x`, and `sums` those of `alpha` and `gain` for each piece.
Buffers = namedtuple("Buffers", "ends x alpha gain dy y sums")
read_sizes, read_ends = int32_reader(len(Sizes._fields)), int32_reader(2)
piece_of_floats = floats_on_stack(2 * (PIECE + RADIUS) * LANES)


@inner
def clamp(value: int, low: int, high: int) -> int:
    return min(max(value, low), high)


@inner
def series(terms: Any, x: Any) -> Any:
    total = full(terms[0])
    for i in range(1, len(terms)):
        total = total * (x * x) + terms[i]
    return total


@inner
def sine_and_cosine(x: Any) -> tuple[Any, Any]:
    """As `kernels.sine.sine_and_cosine`."""
    turns = x * (1 / math.pi) + ROUNDER - ROUNDER
    x = turns * -PI_PARTS[1] + (turns * -PI_PARTS[0] + x)
    x = maximum(0 - maximum(0 - x, -2.0), -2.0)
    return x * series(SINE, x), series(COSINE, x)


@inner
def source(n: int, first: int, ends: tuple[int, int]) -> tuple[int, int]:
    """For a piece's doubled sample `n`: where its inputs start in the piece, and its first tap."""
    n = clamp(n + 2 * first - RADIUS, 2 * ends[0], 2 * ends[1] + 1) - 2 * first + RADIUS
    return clamp(n >> 1, 0, PIECE + RADIUS - 1) * LANES, 1 - (n & 1)


@inner
def doubled(inputs: Any, place: int, tap: int) -> Any:
    total = load(inputs, place) * LOW_PASS[tap]
    for k in range(1, PHASE_TAPS):
        total = load(inputs, place + k * LANES) * LOW_PASS[tap + 2 * k] + total
    return total + total


@inner
def add(array: Any, offset: int, x: Any) -> None:
    store(array, offset, load(array, offset) + x)


@inner
def run_piece(s: Sizes, at: Buffers, example: int, done: int, channel: int, sums: Any) -> None:
    outputs, step, ends = s.length - 2 * s.trim, s.channels, read_ends(floats(at.ends, 2 * example))
    first, count = done + s.trim, min(PIECE, outputs - done)
    in_x, in_y = example * s.length * step + channel, (example * outputs + done) * step + channel
    alpha, gain = load(at.alpha, channel), load(at.gain, channel)
    inputs, middle, d_inputs = piece_of_floats(), piece_of_floats(), piece_of_floats()
    for i in range(count + 2 * RADIUS):
        position = clamp(first - RADIUS + i, *ends)
        store(inputs, i * LANES, load(at.x, in_x + position * step))

    if not s.backward:
        for n in range(2 * (count + RADIUS)):
            x = doubled(inputs, *source(n, first, ends))
            sine = sine_and_cosine(alpha * x)[0]
            store(middle, n * LANES, gain * sine * sine + x)
        for i in range(count):
            y = full(0.0)
            for k in range(TAPS):
                y = load(middle, (2 * i + k) * LANES) * LOW_PASS[k] + y
            store(at.y, in_y + i * step, y)
        return

    # The gradient of the output, with zeros on either side.
    for i in range(count + 2 * RADIUS):
        inside = RADIUS <= i < count + RADIUS
        store(middle, i * LANES, load(at.dy, in_y + (i - RADIUS) * step) if inside else full(0.0))
        store(d_inputs, i * LANES, full(0.0))
    d_alpha = d_gain = full(0.0)
    for n in range(2 * (count + RADIUS)):
        place, tap = source(n, first, ends)
        x, dy = doubled(inputs, place, tap), 0.5 * doubled(middle, (n >> 1) * LANES, 1 - (n & 1))
        sine, cosine = sine_and_cosine(alpha * x)
        d_angle = 2 * gain * dy * sine * cosine
        d_alpha, d_gain = d_angle * x + d_alpha, dy * sine * sine + d_gain
        dx = 2 * (d_angle * alpha + dy)
        for k in range(PHASE_TAPS):
            add(d_inputs, place + k * LANES, dx * LOW_PASS[tap + 2 * k])
    for i in range(count + 2 * RADIUS):
        add(at.y, in_x + clamp(first - RADIUS + i, *ends) * step, load(d_inputs, i * LANES))
    store(sums, channel, d_alpha)
    store(sums, step + channel, d_gain)


@inner
def run(s: Sizes, at: Buffers) -> None:
    for i in range(0, s.backward * s.batch * s.length * s.channels, LANES):
        store(at.y, i, full(0.0))
    sums = at.sums
    for example in range(s.batch):
        for done in range(0, s.length - 2 * s.trim, PIECE):
            for channel in range(0, s.channels, LANES):
                run_piece(s, at, example, done, channel, sums)
            sums = floats(sums, 2 * s.channels)

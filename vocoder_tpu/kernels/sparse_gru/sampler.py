"""WaveGRU's sampling loop for one clip on one CPU core. `models/wavegru/scan.py` defines it."""

from typing import Any, NamedTuple

import numba
import numpy as np

from vocoder_tpu.audio.mu_law import CODE_VALUES, NUM_CODES, PRE_EMPHASIS
from vocoder_tpu.kernels.native import simd
from vocoder_tpu.kernels.native.compiling import cached
from vocoder_tpu.kernels.native.simd import LANES, QUAD, load, load_quad, store
from vocoder_tpu.kernels.sparse_gru.weights import BlockMatrix, SparseCell, aligned_zeros


class Scratch(NamedTuple):
    mel_drive: np.ndarray
    gates: np.ndarray  # z, then r.
    gated: np.ndarray  # r * state.
    product: np.ndarray
    condition: np.ndarray  # One group's, filled to whole vectors.
    weights: np.ndarray  # Of each code.
    totals: np.ndarray  # The weight before each vector of codes.


def make_scratch(width: int) -> Scratch:
    sizes = (3 * width, 2 * width, width, width, width, NUM_CODES, NUM_CODES // LANES + 1)
    return Scratch(*map(aligned_zeros, sizes))


@numba.njit
def multiply(matrix: BlockMatrix, x: np.ndarray, out: np.ndarray) -> None:
    """`out = x @ matrix`. A block is one vector, so it takes one multiply-add."""
    blocks, sources, ends, targets = matrix
    start = np.uint32(0)
    for bundle in range(len(ends)):
        a = b = c = d = simd.full(0.0)
        for turn in range(start, ends[bundle]):
            at = turn * QUAD * LANES
            a = a + load(blocks, at) * load_quad(x, sources[turn, 0])
            b = b + load(blocks, at + LANES) * load_quad(x, sources[turn, 1])
            c = c + load(blocks, at + 2 * LANES) * load_quad(x, sources[turn, 2])
            d = d + load(blocks, at + 3 * LANES) * load_quad(x, sources[turn, 3])
        sums = simd.add_pairs(simd.add_pairs(a, b), simd.add_pairs(c, d))
        to = targets[bundle]
        simd.store_quads(out, sums, to[0], to[1], to[2], to[3])
        start = ends[bundle]


@numba.njit
def sigmoid(x: Any) -> Any:
    # The floor keeps `exp` finite, and the result far from denormals, which are slow.
    return 1 / (1 + simd.exp(0 - simd.maximum(x, -30.0)))


@numba.njit
def advance(cell: SparseCell, scratch: Scratch, state: np.ndarray, code: int) -> None:
    mel_drive, gates, gated, product = scratch[:4]
    width, code_drive = len(state), cell.code_drive[code]
    multiply(cell.gates, state, gates)
    for i in range(0, 2 * width, LANES):
        store(gates, i, sigmoid(load(mel_drive, i) + load(code_drive, i) + load(gates, i)))
    for i in range(0, width, LANES):
        store(gated, i, load(gates, width + i) * load(state, i))
    multiply(cell.candidate, gated, product)
    for i in range(0, width, LANES):
        drive = load(mel_drive, 2 * width + i) + load(code_drive, 2 * width + i)
        tanh = 2 * sigmoid(2 * (drive + load(product, i))) - 1
        store(state, i, load(state, i) + load(gates, i) * (tanh - load(state, i)))


@numba.njit
def predict(cell: SparseCell, state: np.ndarray, hidden: np.ndarray, logits: np.ndarray) -> None:
    multiply(cell.hidden, state, hidden)
    for i in range(0, len(hidden), LANES):
        store(hidden, i, simd.maximum(load(hidden, i) + load(cell.hidden_bias, i), 0.0))
    multiply(cell.logits, hidden, logits)
    for i in range(0, NUM_CODES, LANES):
        store(logits, i, load(logits, i) + load(cell.logits_bias, i))


@numba.njit
def draw_code(scratch: Scratch, logits: np.ndarray, uniform: float, temperature: float) -> int:
    """Inverts the cumulative distribution: first to a vector of codes, then to one of those."""
    weights, totals = scratch.weights, scratch.totals
    peaks = load(logits, 0)
    for i in range(LANES, NUM_CODES, LANES):
        peaks = simd.maximum(peaks, load(logits, i))
    peak, vectors = simd.largest(peaks), NUM_CODES // LANES
    for i in range(vectors):
        weight = simd.exp((load(logits, i * LANES) - peak) / temperature)
        store(weights, i * LANES, weight)
        totals[i + 1] = totals[i] + simd.total(weight)
    target, vector = uniform * totals[vectors], 0
    for i in range(1, vectors):
        vector += totals[i] <= target
    code, below = vector * LANES, totals[vector]
    for i in range(code, code + LANES):
        # This sum rounds unlike `totals`, which must not let in a code of no weight.
        if below <= target and weights[i] > 0:
            code = i
        below += weights[i]
    return code


@cached
@numba.njit(nogil=True)
def sample(
    cell: SparseCell,
    scratch: Scratch,
    state: np.ndarray,
    code: int,
    conditioning: np.ndarray,
    noise: np.ndarray,
    temperature: float,
    codes: np.ndarray,
    logits: np.ndarray,
) -> None:
    """Moves `state` on, and fills `codes`. The rows of `logits` are reused in turn: one will do.

    `conditioning` is (groups, rnn_dim), and `noise` and `codes` are (groups * repeat,).
    """
    repeat = len(noise) // len(conditioning)
    for group in range(len(conditioning)):
        for i in range(conditioning.shape[1]):
            scratch.condition[i] = conditioning[group, i]
        multiply(cell.mel_drive, scratch.condition, scratch.mel_drive)
        for step in range(group * repeat, (group + 1) * repeat):
            row = logits[step % len(logits)]
            advance(cell, scratch, state, code)
            predict(cell, state, scratch.product, row)
            code = codes[step] = draw_code(scratch, row, noise[step], temperature)


@cached
@numba.njit(nogil=True)
def de_emphasize(codes: np.ndarray, previous: float, audio: np.ndarray) -> None:
    for i in range(len(codes)):
        previous = audio[i] = CODE_VALUES[codes[i]] + np.float32(PRE_EMPHASIS) * previous

"""WaveGRU's weights, packed for the sparse kernel: only the 4x4 blocks that are not all zero."""

import math
from typing import NamedTuple

import numpy as np

from vocoder_tpu.base.arrays import Params
from vocoder_tpu.kernels.native.simd import LANES, QUAD

CACHE_LINE = 64


class BlockMatrix(NamedTuple):
    """A row is the blocks that feed four outputs. Rows run four abreast, as a bundle.

    That keeps four sums in flight. Rows are sorted by length first, so few zero blocks are needed
    to even out a bundle.
    """

    blocks: np.ndarray  # (turns, 4 rows, 4 outputs, 4 inputs), a bundle after another.
    sources: np.ndarray  # (turns, 4 rows): each block's first input.
    ends: np.ndarray  # (bundles,): block-CSR row pointers, counting turns.
    targets: np.ndarray  # (bundles, 4 rows): each row's first output.


class SparseCell(NamedTuple):
    """`rnn_dim` is filled with zeros to whole vectors. Drives are laid out as z, r, c."""

    code_drive: np.ndarray  # (codes, 3 * width): the embedding projected, plus the biases.
    mel_drive: BlockMatrix
    gates: BlockMatrix
    candidate: BlockMatrix
    hidden: BlockMatrix
    hidden_bias: np.ndarray
    logits: BlockMatrix
    logits_bias: np.ndarray


def aligned_zeros(*shape: int) -> np.ndarray:
    """A vector that straddles two cache lines costs two loads."""
    size = math.prod(shape)
    spare = np.zeros(size + CACHE_LINE // 4, np.float32)
    return spare[-spare.ctypes.data % CACHE_LINE // 4 :][:size].reshape(shape)


def whole_vectors(x: np.ndarray) -> np.ndarray:
    """An aligned copy, with every axis filled with zeros to a multiple of `LANES`."""
    filled = aligned_zeros(*(size + -size % LANES for size in x.shape))
    filled[tuple(map(slice, x.shape))] = x
    return filled


def pack_matrix(*kernels: np.ndarray) -> BlockMatrix:
    """(inputs, outputs) kernels, side by side."""
    kernel = np.hstack([whole_vectors(kernel) for kernel in kernels])
    grid = kernel.reshape(len(kernel) // QUAD, QUAD, -1, QUAD).transpose(2, 0, 3, 1)
    kept = grid.any((2, 3))
    lengths = kept.sum(1)
    rows = np.argsort(lengths, kind="stable").reshape(-1, QUAD)
    turns = lengths[rows].max(1)
    bundle, turn = np.nonzero(np.arange(kept.shape[1]) < turns[:, None])
    # Kept blocks sort first, so a short row runs on into blocks of zeros.
    columns = np.argsort(~kept, axis=1, kind="stable")[rows[bundle], turn[:, None]]
    blocks = aligned_zeros(len(turn), QUAD, QUAD, QUAD)
    blocks[:] = grid[rows[bundle], columns]
    indices = (QUAD * columns, np.cumsum(turns), QUAD * rows)
    return BlockMatrix(blocks, *(index.astype(np.uint32) for index in indices))


def pack_cell(params: Params) -> SparseCell:
    gates = [params[name] for name in ("update", "reset", "candidate")]
    embedding = np.asarray(params["embedding"])
    cuts = np.cumsum([embedding.shape[1], len(params["hidden"]["bias"])])
    on_code, on_mel, on_state = zip(*(np.split(np.asarray(g["kernel"]), cuts) for g in gates))
    tables = [embedding @ rows + np.asarray(gate["bias"]) for rows, gate in zip(on_code, gates)]
    return SparseCell(
        code_drive=whole_vectors(np.hstack([whole_vectors(table) for table in tables])),
        mel_drive=pack_matrix(*on_mel),
        gates=pack_matrix(*on_state[:2]),
        candidate=pack_matrix(on_state[2]),
        hidden=pack_matrix(params["hidden"]["kernel"]),
        hidden_bias=whole_vectors(params["hidden"]["bias"]),
        logits=pack_matrix(params["logits"]["kernel"]),
        logits_bias=whole_vectors(params["logits"]["bias"]),
    )

"""Finding the copies of a recording in a corpus, in whatever format and under whatever name."""

import heapq
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from vocoder_tpu.datasets.corpus import Corpus
from vocoder_tpu.datasets.spans import Span
from vocoder_tpu.storage.files import REQUESTS_AT_ONCE, is_remote

MAX_LAG_SECONDS = 0.25  # Lossy encoders add less than this at the two ends.
MAX_COMPARED = 64
COMPARED_FRAMES = 128
# One speaker's two readings of a sentence stay far below this correlation.
MIN_CORRELATION = 0.9


def find_copies(corpus: Corpus, clip: int) -> dict[int, int]:
    """Each other clip that has the same sound, and how many frames later it has it."""
    index, spec = corpus.index, corpus.spec
    max_lag = round(MAX_LAG_SECONDS * spec.sample_rate / spec.hop_length)
    gaps = np.abs(corpus.frames - index.frames[clip])
    candidates = [other for other in np.flatnonzero(gaps <= max_lag).tolist() if other != clip]
    copies = {other: 0 for other in candidates if index.digests[other] == index.digests[clip]}
    stem, suffix = os.path.splitext(os.path.basename(index.names[clip]))

    def likeliest_first(other: int) -> tuple[bool, bool, int]:
        their_stem, their_suffix = os.path.splitext(os.path.basename(index.names[other]))
        return stem not in their_stem, their_suffix == suffix, gaps[other]

    def read(number: int, start: int, frames: int) -> np.ndarray:
        """The lower bands, which every codec and rate keeps, less what lies under their noise."""
        mel = corpus.read(Span(number, 0, index.frames[number]), start, frames).mel
        logs = spec.to_log_magnitude(mel)[:, : spec.bands // 2 + 1]
        logs = np.maximum(logs, logs.max() - 7)
        # Only the spectrum's shape: any two clips rise from silence and fall back to it.
        return logs - logs.mean(axis=1, keepdims=True)

    frames = min(COMPARED_FRAMES, index.frames[clip])
    if frames <= max_lag:
        return copies  # It is too short to tell by its sound.
    start = (index.frames[clip] - frames) // 2
    ours = read(clip, start, frames)
    others = heapq.nsmallest(MAX_COMPARED, set(candidates) - set(copies), key=likeliest_first)
    with ThreadPoolExecutor(REQUESTS_AT_ONCE if is_remote(corpus.folder) else 1) as pool:
        theirs = list(pool.map(lambda n: read(n, start - max_lag, frames + 2 * max_lag), others))
    for other, longer in zip(others, theirs):
        by_lag = correlations(ours, longer)
        if by_lag.max() > MIN_CORRELATION:
            copies[other] = int(by_lag.argmax()) - max_lag
    return copies


def correlations(piece: np.ndarray, longer: np.ndarray) -> np.ndarray:
    """Of a (frames, bands) piece with each stretch of a longer one, about each band's own mean."""
    changes = piece - piece.mean(axis=0)
    stretches = np.lib.stride_tricks.sliding_window_view(longer, piece.shape)[:, 0]
    sums = np.einsum("lfb->lb", stretches)
    energies = np.einsum("lfb,lfb->l", stretches, stretches) - (sums**2).sum(axis=1) / len(piece)
    products = np.einsum("lfb,fb->l", stretches, changes)
    return products / (np.linalg.norm(changes) * np.sqrt(energies.clip(0)) + 1)

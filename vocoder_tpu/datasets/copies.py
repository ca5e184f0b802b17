"""Finding the copies of a recording in a corpus, in whatever format and under whatever name."""

import heapq
from pathlib import PurePosixPath

import numpy as np

from vocoder_tpu.datasets.store import Corpus, Span

MAX_LAG_SECONDS = 0.25  # Lossy encoders add less than this at the two ends.
MAX_COMPARED = 64
COMPARED_FRAMES = 128
# One speaker's two readings of a sentence stay far below this correlation.
MIN_LIKENESS = 0.9


def find_copies(corpus: Corpus, clip: int) -> dict[int, int]:
    """Each other clip that has the same sound, and how many frames later it has it."""
    index, spec = corpus.index, corpus.spec
    max_lag = round(MAX_LAG_SECONDS * spec.sample_rate / spec.hop_length)
    gaps = np.abs(np.array(index.frames) - index.frames[clip])
    candidates = [other for other in np.flatnonzero(gaps <= max_lag).tolist() if other != clip]
    copies = {other: 0 for other in candidates if index.digests[other] == index.digests[clip]}
    name = PurePosixPath(index.names[clip])

    def unlikeliness(other: int) -> tuple[bool, bool, int]:
        theirs = PurePosixPath(index.names[other])
        return name.stem not in theirs.stem, theirs.suffix == name.suffix, gaps[other]

    def read(number: int, start: int, frames: int) -> np.ndarray:
        """The lower bands, which every codec and rate keeps, less what lies under their noise."""
        mel = corpus.read(Span(number, 0, index.frames[number]), start, frames).mel
        logs = spec.to_log_magnitude(mel)[:, : spec.bands // 2 + 1]
        return np.maximum(logs, logs.max() - 7)

    frames = min(COMPARED_FRAMES, index.frames[clip])
    start = (index.frames[clip] - frames) // 2
    ours = read(clip, start, frames)
    for other in heapq.nsmallest(MAX_COMPARED, set(candidates) - set(copies), key=unlikeliness):
        theirs = read(other, start - max_lag, frames + 2 * max_lag)
        likeness = [correlation(ours, theirs[lag:][:frames]) for lag in range(2 * max_lag + 1)]
        if max(likeness) > MIN_LIKENESS and frames > max_lag:
            copies[other] = int(np.argmax(likeness)) - max_lag
    return copies


def correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Of how the spectrum's shape changes. Any two clips rise from silence and fall back to it."""
    a, b = (x - x.mean(axis=0) - x.mean(axis=1, keepdims=True) + x.mean() for x in (first, second))
    return float(np.vdot(a, b) / (np.linalg.norm(a) * np.linalg.norm(b) + 1e-3))

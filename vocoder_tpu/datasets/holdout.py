"""Which frames are kept for evaluation. It follows from the corpus alone."""

import hashlib
import heapq
import os

import numpy as np
import tqdm

from vocoder_tpu.base.errors import require, tell
from vocoder_tpu.base.progress import PROGRESS
from vocoder_tpu.datasets.copies import find_copies
from vocoder_tpu.datasets.corpus import Corpus
from vocoder_tpu.datasets.spans import Span, Spans, Split

MAX_CLIPS = 8
MAX_SECONDS = 8  # Of each clip.
MAX_SHARE = 0.1  # Of the corpus.


def split_corpus(corpus: Corpus) -> tuple[Spans, list[Span]]:
    """The spans to train on, and those to evaluate on."""
    split = corpus.split or choose_split(corpus)
    stops = corpus.frames[: len(corpus.frames) - corpus.valid_clips].copy()
    for clip, stop in split.cuts:
        stops[clip] = stop
    clips = np.flatnonzero(stops)
    return Spans(clips, np.zeros_like(clips), stops[clips]), [Span(*s) for s in split.held_out]


def choose_split(corpus: Corpus) -> Split:
    """What is held out of a recording is left out of its copies in other formats too."""
    return split_by_valid(corpus) if corpus.valid_clips else split_by_hash(corpus)


def split_by_valid(corpus: Corpus) -> Split:
    frames, longest = corpus.index.frames, MAX_SECONDS * frames_a_second(corpus)
    valid, copies = range(len(frames) - corpus.valid_clips, len(frames)), set[int]()
    for clip in tqdm.tqdm(valid, "Looking for copies of --valid", unit="clip", delay=1):
        PROGRESS.advance()
        copies.update(copy for copy in find_copies(corpus, clip) if copy not in valid)
    require(
        len(copies) < valid.start,
        "Every recording of --data has the same sound as one of --valid. Leave some to train on.",
    )
    if copies:
        tell(
            f"Not training on {len(copies)} recordings that have the same sound as one of --valid."
        )
    chosen = first_by_hash(corpus, valid, MAX_CLIPS)
    held_out = [(clip, max(frames[clip] - longest, 0), frames[clip]) for clip in chosen]
    return Split(held_out, [(copy, 0) for copy in sorted(copies)])


def split_by_hash(corpus: Corpus) -> Split:
    """A few clips, or their tails if they are long."""
    frames = corpus.index.frames
    count = min(max(len(frames) // 20, 1), MAX_CLIPS)
    longest, share = MAX_SECONDS * frames_a_second(corpus), int(MAX_SHARE * sum(frames) / count)
    cuts: dict[int, int] = {}
    held_out = []
    for clip in first_by_hash(corpus, range(len(frames)), count):
        if clip in cuts:
            continue  # It is a copy of one that is held out already.
        # Version 1 did not look for copies, and its runs keep their batches.
        copies = {} if corpus.form.exact else find_copies(corpus, clip)
        length = max(min(longest, share // (1 + len(copies))), 1)
        cuts[clip] = max(frames[clip] - length, 0)
        for copy, lag in copies.items():
            # A frame early, as a lag is seldom a whole number of them.
            cut = max(cuts[clip] + lag - 1, 0) if cuts[clip] else 0
            cuts[copy] = min(cut, cuts.get(copy, frames[copy]))
        held_out.append((clip, cuts[clip], frames[clip]))
    return Split(held_out, list(cuts.items()))


def first_by_hash(corpus: Corpus, clips: range, count: int) -> list[int]:
    """Of their names. Those under a second come last."""
    names, frames, second = corpus.index.names, corpus.index.frames, frames_a_second(corpus)

    def rank(clip: int) -> tuple[bool, bytes]:
        return frames[clip] < second, hashlib.sha1(os.fsencode(names[clip])).digest()

    return heapq.nsmallest(count, clips, key=rank)


def frames_a_second(corpus: Corpus) -> int:
    return corpus.spec.sample_rate // corpus.spec.hop_length

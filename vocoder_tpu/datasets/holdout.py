"""Which frames are kept for evaluation. It follows from the corpus alone."""

import hashlib
import os

from vocoder_tpu.datasets.copies import find_copies
from vocoder_tpu.datasets.store import Corpus, Span

MAX_CLIPS = 8
MAX_SECONDS = 8  # Of each clip.
MAX_SHARE = 0.1  # Of the corpus.


def split_corpus(corpus: Corpus) -> tuple[list[Span], list[Span]]:
    """The spans to train on and those held out: a few clips, or their tails if they are long.

    What is held out of a recording is left out of its copies in other formats too.
    """
    names, frames = corpus.index.names, corpus.index.frames
    second = corpus.spec.sample_rate // corpus.spec.hop_length
    count = min(max(len(names) // 20, 1), MAX_CLIPS)
    longest, share = MAX_SECONDS * second, int(MAX_SHARE * sum(frames) / count)

    def rank(clip: int) -> tuple[bool, bytes]:
        return frames[clip] < second, hashlib.sha1(os.fsencode(names[clip])).digest()

    chosen = sorted(range(len(names)), key=rank)[:count]
    cuts: dict[int, int] = {}
    held_out = []
    for clip in chosen:
        if clip in cuts:
            continue  # It is a copy of one that is held out already.
        copies = find_copies(corpus, clip)
        length = max(min(longest, share // (1 + len(copies))), 1)
        cuts[clip] = max(frames[clip] - length, 0)
        for copy, lag in copies.items():
            # A frame early, as a lag is seldom a whole number of them.
            cuts[copy] = min(max(cuts[clip] + lag - 1, 0), frames[copy]) if cuts[clip] else 0
        held_out.append(Span(clip, cuts[clip], frames[clip]))
    train = [Span(clip, 0, cuts.get(clip, length)) for clip, length in enumerate(frames)]
    return [span for span in train if span.stop], held_out

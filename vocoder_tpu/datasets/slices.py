"""The batch for a step: a function of the seed and the step, so a resume needs no reader state."""

from collections.abc import Callable, Sequence
from typing import Any

import grain
import numpy as np

from vocoder_tpu.base.arrays import ceil_div
from vocoder_tpu.base.errors import tell
from vocoder_tpu.datasets import stretches
from vocoder_tpu.datasets.augmentation import augment, frames_to_read
from vocoder_tpu.datasets.batch import NO_AUGMENTATION, Augmentation, Batch, SliceShape
from vocoder_tpu.datasets.corpus import Corpus
from vocoder_tpu.datasets.spans import Span, Spans
from vocoder_tpu.datasets.streaming import Examples, Stream
from vocoder_tpu.datasets.usage import Lease
from vocoder_tpu.storage.files import is_remote

TURNS_AHEAD = 8  # How long before a lane needs a stretch it is asked for.


class Slices:
    """Random slices of some spans. A span is drawn in proportion to its length."""

    def __init__(
        self,
        corpus: Corpus,
        spans: Sequence[Span],
        shape: SliceShape,
        batch_size: int,
        seed: int,
        augmentation: Augmentation = NO_AUGMENTATION,
    ) -> None:
        self._augmentation = augmentation
        if augmentation and corpus.has_given_mels:
            tell("The mels are given, and could not be made anew, so nothing is augmented.")
            self._augmentation = NO_AUGMENTATION
        self._corpus, self._spans, self._shape = corpus, Spans.of(spans), shape
        self._batch_size, self._seed = batch_size, seed
        self._frames_read = shape.frames
        if self._augmentation:
            self._frames_read = frames_to_read(augmentation, shape, corpus.spec)
        # Where each span begins and ends, when they are laid end to end.
        self._lengths = self._spans.stops - self._spans.starts
        self._ends = np.cumsum(self._lengths)
        self._begins = self._ends - self._lengths
        self._stretches = ceil_div(int(self._ends[-1]), stretches.STRETCH_FRAMES)
        self._stretch_frames = self._ends[-1] / self._stretches
        # A corpus no larger than the lanes would hold is drawn from as a whole.
        rolling = self._stretches > stretches.LANES and not corpus.form.exact
        self._order = stretches.StretchOrder(self._stretches, batch_size, seed) if rolling else None
        self._stream = Stream(corpus, self._blocks_of) if is_remote(corpus.folder) else None
        self._lease = Lease(corpus.folder.parent)

    def places(self, step: int) -> list[tuple[Span, int]]:
        """The span and first frame of each slice of the global batch."""
        return list(map(self._place, *self._draw(step)[:2]))

    def batch(self, step: int, rows: Sequence[int]) -> Batch:
        """Reads only those rows of the global batch."""
        if 0 in rows or not self._stream:  # In a bucket, one host's lease serves them all.
            self._lease.renew()
        indexes, shares, lying_in = (each[list(rows)] for each in self._draw(step))
        fetched = self._fetch(step, rows, lying_in.tolist())
        examples = [
            self._example(*self._place(index, share), (self._seed, step, row + 1), blocks)
            for row, index, share, blocks in zip(rows, indexes, shares, fetched)
        ]
        return Batch(*(None if part[0] is None else np.stack(part) for part in zip(*examples)))

    def _draw(self, step: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each row: a span, how far along it the slice lies, and the stretch that has it."""
        rng, size = np.random.default_rng([self._seed, step]), self._batch_size
        if self._order:
            chosen = self._order.at(step)
            frames = (chosen + rng.random(size)) * self._stretch_frames
            frames = np.minimum(frames, self._ends[-1] - 1e-3)
            indexes = self._ends.searchsorted(frames.astype(int), "right")
            return indexes, (frames - self._begins[indexes]) / self._lengths[indexes], chosen
        indexes = self._ends.searchsorted(rng.integers(self._ends[-1], size=size), "right")
        shares = rng.random(size)
        frames = self._begins[indexes] + (shares * self._lengths[indexes]).astype(int)
        return indexes, shares, (frames / self._stretch_frames).astype(int)

    def _place(self, index: int, share: float) -> tuple[Span, int]:
        span, context = self._spans[index], self._shape.context
        # Where a span is cut from within a clip, its slices keep real context.
        first = span.start + context * (span.start > 0)
        last = span.stop - context * (span.stop < int(self._corpus.frames[span.clip]))
        room = last - first - self._shape.frames
        return span, first + int(share * (room + 1)) if room >= 0 else span.start

    def _fetch(self, step: int, rows: Sequence[int], needed: list[int]) -> list[Examples | None]:
        """The blocks around each row's slice, if they come from a bucket."""
        if not self._stream:
            return [None] * len(rows)
        if self._order:
            lanes = self._order.lanes_a_row
            soon = self._order.at(step + TURNS_AHEAD * lanes)[list(rows)].tolist()
            most_held = 3 * lanes * len(rows) // 2 + 8
        else:
            soon, most_held = [], stretches.LANES
        futures = self._stream.request(needed + soon, most_held)
        return [future.result() for future in futures[: len(needed)]]

    def _blocks_of(self, stretch: int) -> list[range]:
        """All that a slice which is drawn from the stretch may read, in runs of blocks."""
        low, high = (int(edge * self._stretch_frames) for edge in (stretch, stretch + 1))
        margin = self._frames_read + 2 * self._shape.context + 2
        first, last = self._ends.searchsorted([low, min(high, self._ends[-1] - 1)], "right")
        runs: list[range] = []
        for index in range(first, last + 1):
            span = self._spans[index]
            offset = span.start - int(self._begins[index])
            start, stop = low + offset - margin, high + offset + margin
            near = Span(span.clip, max(start, span.start), min(stop, span.stop))
            blocks = self._corpus.blocks_of(near)
            if runs and runs[-1].stop == blocks.start:
                blocks = range(runs.pop().start, blocks.stop)
            runs.append(blocks)
        return runs

    def _example(
        self, span: Span, start: int, seed: tuple[int, ...], fetched: Examples | None
    ) -> Batch:
        shape, corpus, frames = self._shape, self._corpus, self._frames_read
        if not self._augmentation:
            return corpus.read(span, start, frames, shape.context, fetched)
        wide = corpus.read(span, start - (frames - shape.frames) // 2, frames, 0, fetched)
        return augment(wide, self._augmentation, shape, corpus.spec, np.random.default_rng(seed))


def read_ahead(batch_for_step: Callable[[int], Any], steps: range) -> grain.DatasetIterator:
    """Reads in the background, in order. Close it to end its threads."""
    options = grain.ReadOptions(num_threads=2, prefetch_buffer_size=8)
    batches = grain.MapDataset.range(steps.start, steps.stop).map(batch_for_step)
    return iter(batches.to_iter_dataset(options))

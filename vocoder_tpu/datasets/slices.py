"""The batch for a step: a function of the seed and the step, so a resume needs no reader state."""

from collections.abc import Callable, Sequence
from typing import Any

import grain
import numpy as np

from vocoder_tpu.base.errors import tell
from vocoder_tpu.datasets.augmentation import augment, frames_to_read
from vocoder_tpu.datasets.batch import NO_AUGMENTATION, Augmentation, Batch, SliceShape
from vocoder_tpu.datasets.store import Corpus, Span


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
        self._corpus, self._spans, self._shape = corpus, spans, shape
        self._batch_size, self._seed = batch_size, seed
        self._ends = np.cumsum([span.stop - span.start for span in spans])

    def places(self, step: int) -> list[tuple[Span, int]]:
        """The span and first frame of each slice of the global batch."""
        rng = np.random.default_rng([self._seed, step])
        frames = rng.integers(self._ends[-1], size=self._batch_size)
        places = []
        for index, share in zip(
            np.searchsorted(self._ends, frames, "right"), rng.random(len(frames))
        ):
            span, context = self._spans[index], self._shape.context
            # Where a span is cut from within a clip, its slices keep real context.
            first = span.start + context * (span.start > 0)
            last = span.stop - context * (span.stop < self._corpus.index.frames[span.clip])
            room = last - first - self._shape.frames
            places.append((span, first + int(share * (room + 1)) if room >= 0 else span.start))
        return places

    def batch(self, step: int, rows: Sequence[int]) -> Batch:
        """Reads only those rows of the global batch."""
        places = self.places(step)
        examples = [self._example(*places[row], (self._seed, step, row + 1)) for row in rows]
        return Batch(*(None if part[0] is None else np.stack(part) for part in zip(*examples)))

    def _example(self, span: Span, start: int, seed: tuple[int, ...]) -> Batch:
        shape, spec, augmentation = self._shape, self._corpus.spec, self._augmentation
        if not augmentation:
            return self._corpus.read(span, start, shape.frames, shape.context)
        frames = frames_to_read(augmentation, shape, spec)
        wide = self._corpus.read(span, start - (frames - shape.frames) // 2, frames)
        return augment(wide, augmentation, shape, spec, np.random.default_rng(seed))


def read_ahead(batch_for_step: Callable[[int], Any], steps: range) -> grain.DatasetIterator:
    """Reads in the background, in order. Close it to end its threads."""
    options = grain.ReadOptions(num_threads=2, prefetch_buffer_size=8)
    batches = grain.MapDataset.range(steps.start, steps.stop).map(batch_for_step)
    return iter(batches.to_iter_dataset(options))

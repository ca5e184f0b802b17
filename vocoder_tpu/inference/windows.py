"""Walking along clips, a window at a time. Whole clips, batches and streams all do it here."""

import dataclasses
import functools
import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from vocoder_tpu.audio.slicing import padded_slice
from vocoder_tpu.base.arrays import ceil_div
from vocoder_tpu.base.parallel import map_at_once
from vocoder_tpu.inference.forks import require_unforked
from vocoder_tpu.models.base import VocoderModel
from vocoder_tpu.models.window import Renderer, WholeClips, Window

LEAST_SHARE = 24  # Frames. A shorter window would be mostly context.
SHORT_CHUNK = 16  # Frames. In a stream of longer ones, the context is computed again.
SHORT_CLIP = 3  # Contexts. A longer clip would gain too little from a program of its own.


@dataclasses.dataclass
class Frames:
    """What is at hand of one clip: its frames from `start` on."""

    mel: np.ndarray
    f0: np.ndarray | None = None
    start: int = 0

    @property
    def stop(self) -> int:
        return self.start + len(self.mel)

    def since(self, frame: int) -> "Frames":
        dropped = max(frame - self.start, 0)
        f0 = None if self.f0 is None else self.f0[dropped:]
        return Frames(self.mel[dropped:], f0, self.start + dropped)


class Cursor:
    """A place in a batch of clips, with what the model remembers there."""

    def __init__(
        self,
        model: VocoderModel,
        renderer: Renderer,
        clips: int,
        seed: int,
        temperature: float,
        stream: bool,
    ) -> None:
        self.position, self._stream = 0, stream
        self._following: Renderer | None = None  # While a stream's chunks are short.
        self._model, self._renderer = model, renderer
        self._carry = renderer.start(clips)
        self._seeds = np.full(clips, operator.index(seed) % 2**32, np.uint32)
        self._temperature = np.float32(temperature)

    def advance(self, clips: Sequence[Frames], stop: int) -> Iterator[np.ndarray]:
        """Yields (clips, samples) pieces of audio, up to frame `stop`."""
        for counts in self._rounds(stop):
            yield from self.render(clips, counts)

    def rehearse(self, clip: Frames, known: set[Any]) -> None:
        """Renders one of each kind of window that `clip` needs, if it is not yet `known`."""
        for counts in self._rounds(clip.stop):
            for count in counts:
                window = self._cut([clip], self.position, count)
                if (kind := (type(window), window.mel.shape)) not in known:
                    self._renderer.render(self._carry, window)
                    known.add(kind)
                self.position += count

    def render(self, clips: Sequence[Frames], counts: Sequence[int]) -> list[np.ndarray]:
        """A piece for each count of frames, all made at once from the same carry."""
        require_unforked()  # A stream may have begun before the fork.
        *starts, end = itertools.accumulate(counts, initial=self.position)
        windows = [self._cut(clips, *place) for place in zip(starts, counts)]
        follows = self._stream and sum(counts) <= SHORT_CHUNK
        self._following = (self._following or self._renderer.for_one_stream()) if follows else None
        renderer = self._following or self._renderer
        results = map_at_once(functools.partial(renderer.render, self._carry), windows)
        self.position, self._carry = end, results[-1][0]
        hop = self._model.mel_spec.hop_length
        return [audio[:, : count * hop] for (_, audio), count in zip(results, counts)]

    def _rounds(self, stop: int) -> Iterator[list[int]]:
        """From wherever the cursor has got to: the frames of each window to be made at once."""
        longest, abreast = self._renderer.window_sizes[-1], self._renderer.max_windows
        while (left := stop - self.position) > 0:
            share = min(max(ceil_div(left, abreast), LEAST_SHARE), longest)
            yield [min(share, left - done) for done in range(0, left, share)[:abreast]]

    def _cut(self, clips: Sequence[Frames], position: int, count: int) -> Window:
        size = next(size for size in self._renderer.window_sizes if size >= count)
        short = self._model.pads_itself and size <= SHORT_CLIP * self._model.context_frames
        whole = short and position == 0 and all(clip.stop <= count for clip in clips)
        context = 0 if whole else self._model.context_frames
        first, length = position - context, size + 2 * context
        silence = self._model.mel_spec.silence
        mels = [padded_slice(clip.mel, first - clip.start, length, silence) for clip in clips]
        f0s = [padded_slice(c.f0, first - c.start, length) for c in clips if c.f0 is not None]
        return (WholeClips if whole else Window)(
            mel=np.maximum(np.stack(mels), silence),  # Other front ends have lower floors.
            position=np.full(len(clips), position, np.int32),
            remaining=np.array([max(clip.stop - position, -length) for clip in clips], np.int32),
            count=np.full(len(clips), count, np.int32),
            seed=self._seeds,
            f0=np.stack(f0s) if f0s else None,
            temperature=self._temperature,
        )

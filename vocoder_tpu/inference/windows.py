"""Walking along clips, a window at a time. Whole clips, batches and streams all do it here."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from vocoder_tpu.audio.mel import SILENCE
from vocoder_tpu.audio.slicing import padded_slice
from vocoder_tpu.inference.renderer import Renderer
from vocoder_tpu.models.base import Window
from vocoder_tpu.parallel import map_ahead

LEAST_SHARE = 24  # Frames. A shorter window would be mostly context.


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

    def __init__(self, renderer: Renderer, clips: int, seed: int, temperature: float) -> None:
        self.position = 0
        self._renderer = renderer
        self._carry = renderer.start(clips)
        self._seeds = np.full(clips, seed % 2**32, np.uint32)
        self._temperature = np.float32(temperature)

    def advance(self, clips: Sequence[Frames], stop: int) -> Iterator[np.ndarray]:
        """Yields (clips, samples) pieces of audio, up to frame `stop`."""
        longest, abreast = self._renderer.window_sizes[-1], self._renderer.max_windows
        rounds, rest = divmod(max(stop - self.position, 0), abreast * longest)
        share = min(max(-(-rest // abreast), LEAST_SHARE), longest)
        last_round = [min(share, rest - done) for done in range(0, rest, share)]
        return self.render(clips, [longest] * (rounds * abreast) + last_round)

    def render(self, clips: Sequence[Frames], counts: Sequence[int]) -> Iterator[np.ndarray]:
        """Yields a piece for each count of frames."""
        windows = (self._cut(clips, count) for count in counts)
        threads = min(self._renderer.max_windows, len(counts))
        if threads > 1:
            return map_ahead(self._render_one, windows, threads)
        return map(self._render_one, windows)

    def _render_one(self, window: Window) -> np.ndarray:
        self._carry, audio = self._renderer.render(self._carry, window)
        return audio[:, : window.count[0] * self._renderer.model.mel_spec.hop_length]

    def _cut(self, clips: Sequence[Frames], count: int) -> Window:
        """The next window, which moves the cursor on."""
        position, self.position = self.position, self.position + count
        size = next(size for size in self._renderer.window_sizes if size >= count)
        context = self._renderer.model.context_frames
        first, length = position - context, size + 2 * context
        mels = [padded_slice(clip.mel, first - clip.start, length, SILENCE) for clip in clips]
        f0s = [padded_slice(c.f0, first - c.start, length) for c in clips if c.f0 is not None]
        return Window(
            mel=np.stack(mels),
            position=np.full(len(clips), position, np.int32),
            remaining=np.array([max(clip.stop - position, -length) for clip in clips], np.int32),
            count=np.full(len(clips), count, np.int32),
            seed=self._seeds,
            f0=np.stack(f0s) if f0s else None,
            temperature=self._temperature,
        )

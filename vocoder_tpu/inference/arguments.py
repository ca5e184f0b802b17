"""What Python callers pass to a `Vocoder`, as checked NumPy arrays."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from vocoder_tpu.audio.given_mels import GivenMels
from vocoder_tpu.audio.mel import MelSpec
from vocoder_tpu.audio.mel_files import BANDS_FIRST, FRAMES_FIRST, layout_of, tensor_to_numpy
from vocoder_tpu.audio.mel_kind import JUDGED_FRAMES, LEAST_FRAMES
from vocoder_tpu.base.errors import require

MAX_F0_HZ = 4000.0


def is_tensor(value: Any) -> bool:
    return hasattr(value, "detach")  # Without importing PyTorch.


def as_numpy(value: Any) -> np.ndarray:
    return tensor_to_numpy(value) if is_tensor(value) else np.asarray(value)


def f0_curve(f0: Any, frames: int) -> np.ndarray:
    curve = as_numpy(f0).astype(np.float32)
    require(
        curve.shape in ((frames,), (1, frames)),
        f"f0 has shape {curve.shape}, but it needs a value for each of {frames} frames.",
    )
    require(
        curve.min() >= 0 and curve.max() <= MAX_F0_HZ,
        f"f0 must be in Hz, from 0 (unvoiced) to {MAX_F0_HZ:g}, with no NaN.",
    )
    return curve.ravel()


class MelArguments:
    """The mels of one call, as (frames, bands) of the model's definition."""

    def __init__(self, spec: MelSpec, mel_format: str | None, layout: str | None) -> None:
        require(
            layout in (None, FRAMES_FIRST, BANDS_FIRST),
            f"mel_layout is {layout!r}, but it must be {FRAMES_FIRST!r} or {BANDS_FIRST!r}.",
        )
        self._given, self._layout = GivenMels(spec, mel_format), layout
        self._last_layout: str | None = None

    def whole(self, mel: Any) -> np.ndarray:
        frames = self._frames_first(mel)
        self._given.check(frames)
        return self._given.convert(frames)

    def chunks(self, chunks: Iterable[Any]) -> Iterator[np.ndarray]:
        """One chunk says little of its kind, so the opening is judged each time that it doubles."""
        opening, judged = np.zeros((0, self._given.source.bands), np.float32), 0
        for chunk in map(self._frames_first, chunks):
            if chunk.shape == (0, self._given.source.bands):
                continue
            self._given.check_range(chunk)
            if judged < JUDGED_FRAMES:
                opening = np.concatenate([opening, chunk[: 2 * JUDGED_FRAMES]])
                if len(opening) >= max(2 * judged, LEAST_FRAMES):
                    self._given.check(opening)
                    judged = len(opening)
            yield self._given.convert(chunk)
        if judged < len(opening):
            self._given.check(opening)

    def _frames_first(self, mel: Any) -> np.ndarray:
        """A plain matrix is (frames, bands). PyTorch's users have no one habit, so theirs vary."""
        array, bands = as_numpy(mel), self._given.source.bands
        matrix = array[0] if array.ndim == 3 and len(array) == 1 else array
        any_layout = is_tensor(mel) or array.ndim == 3 or self._layout
        if not any_layout or matrix.ndim != 2 or bands not in matrix.shape:
            return matrix
        self._last_layout = layout_of(matrix.shape, bands) or self._layout or self._last_layout
        require(
            self._last_layout,
            f"The mel is {bands} by {bands}, so either axis could be time. Pass "
            f"mel_layout={FRAMES_FIRST!r} or mel_layout={BANDS_FIRST!r}.",
        )
        return matrix.T if self._last_layout == BANDS_FIRST else matrix

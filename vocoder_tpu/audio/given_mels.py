"""Mels that users bring: reading them in any layout, and refusing those of another kind."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from vocoder_tpu.audio.mel import MelSpec
from vocoder_tpu.base.errors import Refusal, require
from vocoder_tpu.storage.files import PathLike, is_remote, local_copy

FRAMES_FIRST, BANDS_FIRST = "frames_first", "bands_first"
OVERSHOOT = 4.0  # How far an acoustic model may stray beyond what the front end can give.


def check_mel(mel: np.ndarray, spec: MelSpec, name: str = "The mel") -> np.ndarray:
    require(
        mel.ndim == 2 and mel.shape[1] == spec.bands,
        f"{name} has shape {mel.shape}, but this model takes (frames, {spec.bands}).",
    )
    require(len(mel), f"{name} has no frames.")
    require(mel.dtype.kind == "f", f"{name} holds {mel.dtype}, but a mel holds floats.")
    low, high = float(mel.min()), float(mel.max())
    require(np.isfinite([low, high]).all(), f"{name} has NaN or infinite values.")
    if low < spec.silence - OVERSHOOT or high > spec.ceiling + OVERSHOOT or 0 <= low < high:
        guess = "linear magnitudes" if low >= 0 else "decibels"
        raise Refusal(
            f"{name} runs from {low:.3g} to {high:.3g}, as {guess} would. This model's mels run "
            f"from {spec.silence:.3g} to at most {spec.ceiling:.3g}: they are {spec}."
        )
    return mel


def open_matrix(path: PathLike, bands: int) -> np.ndarray:
    """A `.npy` file as it is laid out, less any batch of one. A local file is not read yet."""
    try:
        if is_remote(path):
            with local_copy(path) as local, local.open("rb") as file:
                array = np.lib.format.read_array(file, allow_pickle=False)
        else:
            array = np.lib.format.open_memmap(path, "r")
    except (ValueError, EOFError) as error:
        raise Refusal(
            f"{path} is damaged, pickled or not a .npy file ({error}). Save a plain array of "
            "floats with numpy.save."
        ) from None
    matrix = array[0] if array.ndim == 3 and len(array) == 1 else array
    require(
        matrix.ndim == 2 and bands in matrix.shape,
        f"{path} has shape {array.shape}, but this model takes {bands} bands: (frames, {bands}), "
        f"({bands}, frames) or (1, {bands}, frames).",
    )
    return matrix


def square_layout(paths: Sequence[PathLike], bands: int, layout: str | None) -> str | None:
    """The layout for the square files among `paths`: `layout`, or else that of the others."""
    if layout:
        return layout
    with ThreadPoolExecutor() as pool:  # In a bucket, each is a request to wait for.
        shapes = dict(zip(paths, pool.map(lambda path: open_matrix(path, bands).shape, paths)))
    squares = [path for path, shape in shapes.items() if shape == (bands, bands)]
    layouts = {
        FRAMES_FIRST if columns == bands else BANDS_FIRST
        for rows, columns in shapes.values()
        if rows != columns
    }
    if squares and len(layouts) != 1:
        raise Refusal(
            f"{squares[0]} is {bands} by {bands}, and no other file settles which axis is time. "
            f"Pass --mel_layout={FRAMES_FIRST} or --mel_layout={BANDS_FIRST}."
        )
    return layouts.pop() if squares else None


def open_mel(path: PathLike, spec: MelSpec, layout_if_square: str | None) -> np.ndarray:
    """(frames, bands). Its values are not yet read, or checked."""
    matrix = open_matrix(path, spec.bands)
    square = matrix.shape[0] == matrix.shape[1]
    bands_first = layout_if_square == BANDS_FIRST if square else matrix.shape[0] == spec.bands
    return matrix.T if bands_first else matrix

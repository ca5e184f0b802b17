"""Reading mels from NumPy and PyTorch files, in any layout. No code in a file is ever run."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from vocoder_tpu.base.errors import Explained, Refusal, require
from vocoder_tpu.storage.files import PathLike, is_remote, local_copy
from vocoder_tpu.storage.torch_files import read_torch_or_pickle

MEL_SUFFIXES = {".npy", ".npz", ".pt"}
FRAMES_FIRST, BANDS_FIRST = "frames_first", "bands_first"


class NotAMel(Refusal):
    """A file holds something other than one matrix with the right number of bands."""


def is_mel_file(path: PathLike) -> bool:
    return PurePath(path).suffix.lower() in MEL_SUFFIXES


def is_mapped(path: PathLike) -> bool:
    """Whether `read_array` maps the file. It reads any other whole."""
    return PurePath(path).suffix.lower() == ".npy" and not is_remote(path)


def tensor_to_numpy(tensor: Any) -> np.ndarray:
    """From any device, with or without a gradient. NumPy has no bfloat16."""
    return (tensor.float() if tensor.is_floating_point() else tensor).numpy(force=True)


def read_array(path: PathLike) -> np.ndarray:
    """The one array in a file."""
    suffix = PurePath(path).suffix.lower()

    def contents(local: Path) -> list[Any]:
        if suffix == ".npy":
            mapped = np.lib.format.open_memmap(local, "r")
            return [mapped if is_mapped(path) else np.array(mapped)]
        if suffix == ".npz":
            with local.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
                return list(archive.values())
        with local.open("rb") as file:
            saved = read_torch_or_pickle(file)
        tensors = saved.values() if isinstance(saved, dict) else [saved]
        # NumPy does not count bfloat16 as a float.
        return [x.astype(np.float32) if x.dtype.name == "bfloat16" else x for x in tensors]

    try:
        with local_copy(path) as local:
            arrays = contents(local)
    except (Explained, FileNotFoundError, PermissionError, MemoryError):
        raise
    except Exception as error:  # A damaged archive or pickle can raise almost anything.
        raise NotAMel(
            f"{path} is damaged, pickled or not a plain array ({type(error).__name__}). Save one "
            "array of floats with numpy.save."
        ) from None
    if len(arrays) != 1:
        raise NotAMel(f"{path} holds {len(arrays)} arrays. Save the mel alone, with numpy.save.")
    return np.asarray(arrays[0])


def open_matrix(path: PathLike, bands: int) -> np.ndarray:
    """A mel as it is laid out, less any batch of one."""
    array = read_array(path)
    matrix = array[0] if array.ndim == 3 and len(array) == 1 else array
    if matrix.ndim != 2 or bands not in matrix.shape:
        raise NotAMel(
            f"{path} has shape {array.shape}, but this model takes {bands} bands: (frames, "
            f"{bands}), ({bands}, frames) or (1, {bands}, frames)."
        )
    return matrix


def why_no_mel(path: PathLike, bands: int) -> str | None:
    try:
        open_matrix(path, bands)
    except NotAMel as cause:
        return str(cause)
    return None


def layout_of(shape: tuple[int, ...], bands: int) -> str | None:
    """None for a square."""
    return None if shape[0] == shape[1] else FRAMES_FIRST if shape[1] == bands else BANDS_FIRST


def square_layout(paths: Sequence[PathLike], bands: int, layout: str | None) -> str | None:
    """The layout for the square files among `paths`: `layout`, or else that of the others."""
    if layout:
        return layout
    with ThreadPoolExecutor() as pool:  # In a bucket, each is a request to wait for.
        layouts = list(pool.map(lambda p: layout_of(open_matrix(p, bands).shape, bands), paths))
    if None not in layouts:
        return None
    others = set(layouts) - {None}
    require(
        len(others) == 1,
        f"{paths[layouts.index(None)]} is {bands} by {bands}, and no other file settles which axis "
        f"is time. Pass --mel_layout={FRAMES_FIRST} or --mel_layout={BANDS_FIRST}.",
    )
    return others.pop()


def open_mel(path: PathLike, bands: int, layout_if_square: str | None) -> np.ndarray:
    """(frames, bands). Its values are not yet checked."""
    matrix = open_matrix(path, bands)
    layout = layout_of(matrix.shape, bands) or layout_if_square
    return matrix.T if layout == BANDS_FIRST else matrix

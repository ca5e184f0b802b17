"""Writing the mels that a model trains on, as an acoustic model's targets."""

import collections
import io
import itertools
import os
from collections.abc import Sequence

import numpy as np
import tqdm
from etils import epath

from vocoder_tpu.audio.mel import MelSpec, log_mel_in_pieces
from vocoder_tpu.audio.samples import UnusableAudio
from vocoder_tpu.base.errors import name_some, require, tell
from vocoder_tpu.base.parallel import map_ahead
from vocoder_tpu.datasets.file_list import open_files, real
from vocoder_tpu.datasets.folder import FoundFile
from vocoder_tpu.datasets.request import require_peak
from vocoder_tpu.datasets.waveform import analyzing_in_threads, read_waveform
from vocoder_tpu.storage.files import write_whole

MAX_NAME_BYTES = 255


def write_mels(
    inputs: Sequence[str], spec: MelSpec, output: epath.Path, peak: float | None
) -> None:
    require_peak(peak)
    require(not output.exists() or output.is_dir(), f"--output is a file, {output}. Give a folder.")
    found = [file for given in inputs for file in open_files(given).files]
    files = list({real(str(file.path)): file for file in found}.values())

    def write(file_and_name: tuple[FoundFile, str]) -> str | None:
        file, name = file_and_name
        try:
            mel = log_mel_in_pieces(read_waveform(file, spec, peak), spec)
        except UnusableAudio as cause:
            return f"{file.path} ({cause})"
        np.save(content := io.BytesIO(), mel)
        write_whole(output / name, content.getvalue())
        return None

    with analyzing_in_threads():
        results = map_ahead(write, zip(files, name_mels(files)))
        skipped = [*filter(None, tqdm.tqdm(results, "Analyzing", len(files), unit="file", delay=1))]
    require(len(skipped) < len(files), f"No input is usable: {name_some(skipped)}.")
    for name_and_cause in skipped:
        tell(f"Skipped {name_and_cause}.")
    tell(f"Wrote {len(files) - len(skipped)} mel(s) to {output}, and skipped {len(skipped)}.")


def name_mels(files: list[FoundFile]) -> list[str]:
    """STEM.npy. Recordings that share a stem keep their folders, which is how --mels pairs them."""
    # Compared without case, as some disks do.
    stems = collections.Counter(file.path.stem.casefold() for file in files)
    places = [
        os.path.splitext(file.name)[0] if stems[file.path.stem.casefold()] > 1 else file.path.stem
        for file in files
    ]
    wanted, taken, names = {fitted(place).casefold() for place in places}, set(), []
    for file, place in zip(files, places):
        name, numbers = fitted(place), itertools.count(2)
        if name.casefold() in taken:
            while name.casefold() in wanted or name.casefold() in taken:
                name = fitted(place, f"-{next(numbers)}")
            tell(f"{file.path} shares its stem with another input, so it becomes {name}.")
        taken.add(name.casefold())
        names.append(name)
    return names


def fitted(place: str, number: str = "") -> str:
    """With the stem cut if the name would be too long for a disk."""
    while len(os.fsencode(os.path.basename(name := f"{place}{number}.npy"))) > MAX_NAME_BYTES:
        place = place[:-1]
    return name

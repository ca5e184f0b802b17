"""Writing the mels that a model trains on, as an acoustic model's targets."""

import collections
import io
import os
from collections.abc import Sequence

import numpy as np
import tqdm
from etils import epath

from vocoder_tpu.audio.mel import MelSpec, log_mel_in_pieces
from vocoder_tpu.audio.samples import UnusableAudio
from vocoder_tpu.base.errors import name_some, require, tell
from vocoder_tpu.base.parallel import map_ahead
from vocoder_tpu.datasets.file_list import common_folder, open_files, real_path
from vocoder_tpu.datasets.folder import FoundFile
from vocoder_tpu.datasets.request import require_peak
from vocoder_tpu.datasets.waveform import analyzing_in_threads, read_waveform
from vocoder_tpu.storage.files import write_whole
from vocoder_tpu.storage.output_names import distinct_names


def write_mels(
    inputs: Sequence[str], spec: MelSpec, output: epath.Path, peak: float | None
) -> None:
    require_peak(peak)
    require(not output.exists() or output.is_dir(), f"--output is a file, {output}. Give a folder.")
    found = [file for given in inputs for file in open_files(given).files]
    files = list({real_path(str(file.path)): file for file in found}.values())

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
    root = common_folder(os.path.dirname(file.path) for file in files)

    def place(path: epath.Path) -> str:
        within = os.path.splitext(path)[0].removeprefix(root).lstrip("/").replace("://", "/")
        return within if stems[path.stem.casefold()] > 1 else path.stem

    return distinct_names([(file.path, place(file.path)) for file in files], ".npy")

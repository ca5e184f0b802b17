"""Finding each recording's mel file, beside it or in a folder of mels."""

from pathlib import PurePosixPath
from typing import TypeVar

from vocoder_tpu.audio.mel import MelSpec
from vocoder_tpu.audio.mel_files import MEL_SUFFIXES, is_mel_file, why_no_mel
from vocoder_tpu.base.errors import Refusal, name_some, require, tell
from vocoder_tpu.datasets.folder import AudioFiles, FoundFile, find_files

Item = TypeVar("Item")

NO_MELS = "none"
SAMPLED_FILES = 32
FORMS = "STEM.npy, STEM.npz or STEM.pt"


def sample_of(items: list[Item]) -> list[Item]:
    return items[:: len(items) // SAMPLED_FILES + 1]


def find_mels(source: AudioFiles, folder: str | None, spec: MelSpec) -> dict[str, FoundFile]:
    """By the name of the recording. Empty if the mels are to be made from the audio."""
    if folder == NO_MELS:
        return {}
    if folder:
        files = match(source.files, find_files(folder, MEL_SUFFIXES))
        require(files, f"{folder} has no {FORMS} for any recording.")
    else:
        files = mels_beside_audio(source, spec.bands)
    if files:
        tell(f"Using the mels in {folder or source.label}, not those of the audio.")
    return files


def mels_beside_audio(source: AudioFiles, bands: int) -> dict[str, FoundFile]:
    """Corpora keep all sorts of features there, so a sample of each form shows if it is mels."""
    cause = f"Mels are read from {FORMS}."
    for suffix in sorted(MEL_SUFFIXES):
        files = match(source.files, [f for f in source.arrays if f.path.suffix.lower() == suffix])
        try:
            causes = [why_no_mel(file.path, bands) for file in sample_of([*files.values()])]
        except Refusal as refusal:
            raise Refusal(
                f"The STEM{suffix} files beside the audio may be mels. If they are not, pass "
                f"--mels={NO_MELS}. Otherwise they must be read. {refusal}"
            ) from None
        if causes.count(None) > len(causes) / 2:
            others = match(source.files, [file for file in source.arrays if is_mel_file(file.path)])
            return others | files
        cause = next(filter(None, causes), cause)
    if source.arrays:
        tell(
            f"Training on the audio's own mels, and not on "
            f"{name_some([file.name for file in source.arrays], 3)}. {cause}"
        )
    return {}


def match(recordings: list[FoundFile], mels: list[FoundFile]) -> dict[str, FoundFile]:
    """For each recording, the mel of its stem at its own place, or else the only such mel."""
    # Of one mel in several forms, the first in order of name.
    by_place = {PurePosixPath(file.name).with_suffix(""): file for file in reversed(mels)}
    by_stem: dict[str, list[FoundFile]] = {}
    for place, file in by_place.items():
        by_stem.setdefault(place.name, []).append(file)
    pairs = {}
    for recording in recordings:
        place = PurePosixPath(recording.name).with_suffix("")
        candidates = [by_place[place]] if place in by_place else by_stem.get(place.name, [])
        if len(candidates) == 1:
            pairs[recording.name] = candidates[0]
    return pairs

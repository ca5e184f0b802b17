"""Finding each recording's mel file, beside it or in a folder of mels."""

import os
from collections.abc import Iterator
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
    """For each recording, the mel at its own place, or else the only spare one of its stem."""
    # Of one mel in several forms, the first in order of name.
    by_place = {os.path.splitext(file.name)[0]: file for file in reversed(mels)}
    own = {r.name: next(filter(None, map(by_place.get, places_of(r))), None) for r in recordings}
    taken = {file.name for file in own.values() if file}
    by_stem: dict[str, list[FoundFile]] = {}
    for file in by_place.values():
        by_stem.setdefault(file.path.stem, []).append(file)
    pairs = {}
    for recording in recordings:
        namesakes = by_stem.get(recording.path.stem, [])
        if file_at_place := own[recording.name]:
            pairs[recording.name] = file_at_place
        elif len(namesakes) == 1 and namesakes[0].name not in taken:
            pairs[recording.name] = namesakes[0]
    return pairs


def places_of(recording: FoundFile) -> Iterator[str]:
    """Its name less the suffix, and then its stem under ever fewer of its path's folders.

    A list of one speaker calls `anna/001.wav` just `001.wav`, and its mel may be `anna/001.npy`.
    """
    yield os.path.splitext(recording.name)[0]
    names = os.path.splitext(os.fspath(recording.path))[0].split("/")
    yield from ("/".join(names[start:]) for start in range(len(names) - 1))

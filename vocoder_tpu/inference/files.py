"""Synthesizing many files into a folder."""

from collections.abc import Iterator, Sequence

import numpy as np
import tqdm
from etils import epath

from vocoder_tpu.audio import given_mels
from vocoder_tpu.audio.files import UnusableAudio, read_audio, write_wav
from vocoder_tpu.base.errors import name_some, require, tell
from vocoder_tpu.datasets.folder import AUDIO_SUFFIXES, find_files
from vocoder_tpu.inference.vocoder import Vocoder
from vocoder_tpu.storage.files import absolute


def synthesize_files(
    vocoder: Vocoder,
    inputs: Sequence[str],
    output: epath.Path,
    mel_layout: str | None = None,
    seed: int = 0,
    temperature: float | None = None,
) -> None:
    """Writes OUTPUT/STEM.wav for each input. Every mel is checked before anything is written."""
    targets = name_outputs(list_inputs(inputs), output)
    spec = vocoder.mel_spec
    mel_files = [path for path in targets if path.suffix.lower() == ".npy"]
    layout = given_mels.square_layout(mel_files, spec.bands, mel_layout)
    for path in mel_files:
        given_mels.check_mel(given_mels.open_mel(path, spec, layout), spec, str(path))
    read: list[epath.Path] = []
    skipped: list[str] = []

    def mels() -> Iterator[np.ndarray]:
        # A batch lasts as long as its longest clip, and a file's size is a fair guide to that.
        for path in tqdm.tqdm(
            sorted(targets, key=lambda p: p.stat().length), "Synthesizing", unit="file", delay=1
        ):
            try:
                is_mel = path.suffix.lower() == ".npy"
                mel = given_mels.open_mel(path, spec, layout) if is_mel else mel_of(path, vocoder)
            except UnusableAudio as cause:
                skipped.append(f"{path} ({cause})")
            else:
                read.append(path)
                yield mel

    for number, audio in enumerate(vocoder.many(mels(), seed, temperature=temperature)):
        write_wav(targets[read[number]], audio, vocoder.sample_rate)
    require(read, f"No input is usable: {name_some(skipped)}.")
    for name_and_cause in skipped:
        tell(f"Skipped {name_and_cause}.")
    tell(f"Wrote {len(read)} file(s) to {output}, and skipped {len(skipped)}.")


def mel_of(path: epath.Path, vocoder: Vocoder) -> np.ndarray:
    mel = vocoder.mel(read_audio(path, vocoder.sample_rate), vocoder.sample_rate)
    if not len(mel):
        raise UnusableAudio("it is shorter than one frame")
    return mel


def list_inputs(inputs: Sequence[str]) -> list[epath.Path]:
    """Each file once. A link keeps its own name."""
    paths: dict[epath.Path, epath.Path] = {}
    for given in map(epath.Path, inputs):
        require(given.exists(), f"{given} does not exist.")
        found = (
            [f.path for f in find_files(given, AUDIO_SUFFIXES | {".npy"})]
            if given.is_dir()
            else [given]
        )
        require(found, f"{given} has no audio or .npy files.")
        for path in found:
            paths.setdefault(absolute(path), path)
    return list(paths.values())


def name_outputs(inputs: list[epath.Path], output: epath.Path) -> dict[epath.Path, epath.Path]:
    """STEM.wav, or STEM-2.wav and so on for later inputs with the same stem."""
    require(not output.exists() or output.is_dir(), f"--output is a file, {output}. Give a folder.")
    # Compared without case, as some disks do.
    stems = {path.stem.casefold() for path in inputs}
    copies: dict[str, int] = {}
    targets = {}
    for path in inputs:
        stem, key = path.stem, path.stem.casefold()
        while key in copies and stem.casefold() in stems:
            copies[key] += 1
            stem = f"{path.stem}-{copies[key]}"
        if copies.setdefault(key, 1) > 1:
            stems.add(stem.casefold())
            tell(f"{path} shares its stem with another input, so it becomes {stem}.wav.")
        targets[path] = output / f"{stem}.wav"
    originals = {str(absolute(path)).casefold() for path in inputs}
    clashes = [path for path in targets.values() if str(absolute(path)).casefold() in originals]
    require(
        not clashes, f"That would overwrite the input {name_some(clashes)}. Use another --output."
    )
    return targets

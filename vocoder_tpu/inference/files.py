"""Synthesizing many files into a folder."""

from collections.abc import Iterator, Sequence

import numpy as np
import tqdm
from etils import epath

from vocoder_tpu.audio.files import read_audio, write_wav
from vocoder_tpu.audio.given_mels import GivenMels
from vocoder_tpu.audio.mel_files import (
    MEL_SUFFIXES,
    is_mel_file,
    open_mel,
    square_layout,
    why_no_mel,
)
from vocoder_tpu.audio.mel_formats import OWN
from vocoder_tpu.audio.samples import UnusableAudio
from vocoder_tpu.base.errors import name_some, require, tell
from vocoder_tpu.datasets.folder import AUDIO_SUFFIXES, find_files
from vocoder_tpu.inference.vocoder import Vocoder
from vocoder_tpu.storage.files import absolute
from vocoder_tpu.storage.output_names import distinct_names


def synthesize_files(
    vocoder: Vocoder,
    inputs: Sequence[str],
    output: epath.Path,
    mel_layout: str | None = None,
    mel_format: str | None = None,
    seed: int = 0,
    temperature: float | None = None,
    semitones: float = 0,
) -> None:
    """Writes OUTPUT/STEM.wav for each input. Every mel is checked before anything is written."""
    given = GivenMels(vocoder.mel_spec, mel_format)
    paths, skipped = list_inputs(inputs, given.source.bands)
    targets = name_outputs(paths, output)
    mel_paths = [path for path in targets if is_mel_file(path)]
    layout = square_layout(mel_paths, given.source.bands, mel_layout)
    for path in mel_paths:
        given.check(open_mel(path, given.source.bands, layout), str(path))
    read: list[epath.Path] = []

    def mels() -> Iterator[np.ndarray]:
        # A batch lasts as long as its longest clip, and a file's size is a fair guide to that.
        for path in tqdm.tqdm(
            sorted(targets, key=lambda p: p.stat().length), "Synthesizing", unit="file", delay=1
        ):
            try:
                if is_mel_file(path):
                    mel = given.convert(open_mel(path, given.source.bands, layout))
                else:
                    mel = mel_of(path, vocoder)
            except UnusableAudio as cause:
                skipped.append(f"{path} ({cause})")
            else:
                read.append(path)
                yield mel

    outputs = vocoder.many(
        mels(), seed, semitones=semitones, temperature=temperature, mel_format=OWN
    )
    for number, audio in enumerate(outputs):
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


def list_inputs(inputs: Sequence[str], bands: int) -> tuple[list[epath.Path], list[str]]:
    """Each file once, a link under its own name; and a folder's arrays that are no mels."""
    paths: dict[epath.Path, epath.Path] = {}
    skipped = []
    for given in map(epath.Path, inputs):
        require(given.exists(), f"{given} does not exist.")
        found = (
            [f.path for f in find_files(given, AUDIO_SUFFIXES | MEL_SUFFIXES)]
            if given.is_dir()
            else [given]
        )
        require(found, f"{given} has no audio or mel files.")
        beside_audio = not all(map(is_mel_file, found))
        for path in found:
            if beside_audio and is_mel_file(path) and why_no_mel(path, bands):
                skipped.append(f"{path} (it is not a mel of {bands} bands)")
            else:
                paths.setdefault(absolute(path), path)
    return list(paths.values()), skipped


def name_outputs(inputs: list[epath.Path], output: epath.Path) -> dict[epath.Path, epath.Path]:
    """STEM.wav, or STEM-2.wav and so on for later inputs with the same stem."""
    require(not output.exists() or output.is_dir(), f"--output is a file, {output}. Give a folder.")
    names = distinct_names([(path, path.stem) for path in inputs], ".wav")
    targets = {path: output / name for path, name in zip(inputs, names)}
    originals = {str(absolute(path)).casefold() for path in inputs}
    clashes = [path for path in targets.values() if str(absolute(path)).casefold() in originals]
    require(
        not clashes, f"That would overwrite the input {name_some(clashes)}. Use another --output."
    )
    return targets

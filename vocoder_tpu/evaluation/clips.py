"""The audio that `DATA` stands for in an evaluation, and any mels that are given for it."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from vocoder_tpu.audio.mel import MelSpec
from vocoder_tpu.audio.mel_formats import convertible_format
from vocoder_tpu.audio.samples import UnusableAudio
from vocoder_tpu.audio.slicing import padded_slice
from vocoder_tpu.base.errors import require, tell
from vocoder_tpu.datasets.file_list import open_files
from vocoder_tpu.datasets.finding_mels import NO_MELS, find_mels
from vocoder_tpu.datasets.paired_mels import (
    PairedMels,
    pair_mels,
    refuse_misfits,
    require_every_mel,
)
from vocoder_tpu.datasets.request import DataRequest
from vocoder_tpu.datasets.source import TFDS_PREFIX, Recording
from vocoder_tpu.models.base import VocoderModel


class Clip(NamedTuple):
    name: str
    audio: np.ndarray
    mel: np.ndarray | None = None  # An acoustic model's, in place of the audio's own.


def evaluation_clips(
    request: DataRequest, model: VocoderModel, held_out: bool, names: Iterable[str] = ()
) -> Iterator[Clip]:
    """What training holds out, if asked or given a bare `tfds:NAME`. Otherwise all of it.

    `names` are the models that will be scored, as the user gave them.
    """
    given, sources = request.mels != NO_MELS, request.train_sources
    require(given or not request.mel_format, "--mel_format is for --mels. Give those too.")
    if held_out or any(data.startswith(TFDS_PREFIX) and "@" not in data for data in sources):
        return iter(held_out_clips(request, model, names))
    opened = [whole_clips(data, request, model.mel_spec) for data in sources]
    return (
        clip._replace(name=f"data{number}/{clip.name}") if opened[1:] else clip
        for number, clips in enumerate(opened, 1)
        for clip in clips
    )


def held_out_clips(request: DataRequest, model: VocoderModel, names: Iterable[str]) -> list[Clip]:
    # These import TensorFlow, which a folder does not need.
    from vocoder_tpu.datasets.holdout import split_corpus
    from vocoder_tpu.evaluation.held_out import corpus_as_trained

    corpus, clips = corpus_as_trained(request, model, names), []
    for span in split_corpus(corpus)[1]:
        read = corpus.read_span(span)
        mel = None if request.mels == NO_MELS else read.mel
        clips.append(Clip(corpus.name_of(span.clip), read.audio, mel))
    return clips


def whole_clips(data: str, request: DataRequest, spec: MelSpec) -> Iterator[Clip]:
    if data.startswith(TFDS_PREFIX):
        from vocoder_tpu.datasets.inputs import open_source

        groups = open_source(data, request).groups()
        return decode_all((each for group in groups for each in group), spec.sample_rate)
    source = open_files(data)
    files = find_mels(source, request.mels, convertible_format(request.mel_format, spec))
    if not files:
        return decode_all(source.files, spec.sample_rate)
    recordings = [each for each in source.files if each.name in files]
    if not request.skip_missing_mels:
        require_every_mel(source.files, files, spec)
    elif skipped := len(source.files) - len(recordings):
        tell(f"{skipped} recordings have no mel, and are skipped.")
    paired = pair_mels(recordings, files, spec, request.mel_layout, request.mel_format)
    return (with_given_mel(clip, paired, spec) for clip in decode_all(recordings, spec.sample_rate))


def decode_all(recordings: Iterable[Recording], sample_rate: int) -> Iterator[Clip]:
    skipped = 0
    for recording in recordings:
        try:
            yield Clip(recording.name, np.concatenate(list(recording.decode(sample_rate))))
        except UnusableAudio as cause:
            skipped += 1
            tell(f"Skipped {recording.name}: {cause}.")
    if skipped:
        tell(f"{skipped} skipped.")


def with_given_mel(clip: Clip, paired: PairedMels, spec: MelSpec) -> Clip:
    """Lined up and brought to one level, as for training."""
    if len(clip.audio) < spec.hop_length:
        return clip
    fit = paired.fit(clip.name, clip.audio)
    refuse_misfits({clip.name: fit}, spec)
    audio = padded_slice(clip.audio, -paired.delay, len(clip.audio))
    return Clip(clip.name, audio, paired.read(clip.name, 0, fit.frames, fit.gain))

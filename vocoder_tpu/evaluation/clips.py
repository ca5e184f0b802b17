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
from vocoder_tpu.datasets.paired_mels import PairedMels, pair_mels, refuse_misfits
from vocoder_tpu.datasets.source import TFDS_PREFIX, Recording
from vocoder_tpu.models.base import VocoderModel


class Clip(NamedTuple):
    name: str
    audio: np.ndarray
    mel: np.ndarray | None = None  # An acoustic model's, in place of the audio's own.


def evaluation_clips(
    data: str,
    model: VocoderModel,
    held_out: bool,
    mels: str = NO_MELS,
    mel_layout: str | None = None,
    mel_format: str | None = None,
) -> Iterator[Clip]:
    """What training holds out, if asked or given a bare `tfds:NAME`. Otherwise all of it."""
    spec, given = model.mel_spec, mels != NO_MELS
    require(given or not mel_format, "--mel_format is for the mels of --mels. Give those too.")
    if not (held_out or data.startswith(TFDS_PREFIX)):
        source = open_files(data)
        clips = decode_all(source.files, spec.sample_rate)
        if not given:
            return clips
        files = find_mels(source, mels, convertible_format(mel_format, spec))
        paired = pair_mels(source.files, files, spec, mel_layout, mel_format)
        return (with_given_mel(clip, paired, spec) for clip in clips)
    # These import TensorFlow, which a folder does not need.
    from vocoder_tpu.datasets.holdout import split_corpus
    from vocoder_tpu.datasets.prepare import DataRequest, data_folders, prepare
    from vocoder_tpu.datasets.tfds_speech import TfdsSpeech

    if "@" in data and not (held_out or given):
        return decode_all(TfdsSpeech(data, *data_folders()).recordings()[1], spec.sample_rate)
    request = DataRequest(data, mels=mels, mel_layout=mel_layout, mel_format=mel_format)
    corpus = prepare(request, spec, f0="f0" in model.controls)
    read = ((span, corpus.read_span(span)) for span in split_corpus(corpus)[1])
    return (
        Clip(corpus.index.names[span.clip], clip.audio, clip.mel if given else None)
        for span, clip in read
    )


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

"""The audio that `DATA` stands for in an evaluation."""

from collections.abc import Iterable, Iterator

import numpy as np

from vocoder_tpu.audio.samples import UnusableAudio
from vocoder_tpu.base.errors import tell
from vocoder_tpu.datasets.finding_mels import NO_MELS
from vocoder_tpu.datasets.folder import AudioFolder
from vocoder_tpu.datasets.source import TFDS_PREFIX, Recording
from vocoder_tpu.models.base import VocoderModel

Clips = Iterator[tuple[str, np.ndarray]]


def evaluation_clips(data: str, model: VocoderModel, held_out: bool) -> Clips:
    """What training holds out, if asked or given a bare `tfds:NAME`. Otherwise all of it."""
    rate = model.mel_spec.sample_rate
    if not (held_out or data.startswith(TFDS_PREFIX)):
        return decode_all(AudioFolder(data).files, rate)
    # These import TensorFlow, which a folder does not need.
    from vocoder_tpu.datasets.holdout import split_corpus
    from vocoder_tpu.datasets.prepare import DataRequest, data_folders, prepare
    from vocoder_tpu.datasets.tfds_speech import TfdsSpeech

    if "@" in data and not held_out:
        return decode_all(TfdsSpeech(data, *data_folders()).recordings()[1], rate)
    # Evaluation resynthesizes audio, so mels beside it play no part.
    corpus = prepare(DataRequest(data, mels=NO_MELS), model.mel_spec, f0="f0" in model.controls)
    spans = split_corpus(corpus)[1]
    return ((corpus.index.names[span.clip], corpus.read_span(span).audio) for span in spans)


def decode_all(recordings: Iterable[Recording], sample_rate: int) -> Clips:
    skipped = 0
    for recording in recordings:
        try:
            yield recording.name, np.concatenate(list(recording.decode(sample_rate)))
        except UnusableAudio as cause:
            skipped += 1
            tell(f"Skipped {recording.name}: {cause}.")
    if skipped:
        tell(f"{skipped} skipped.")

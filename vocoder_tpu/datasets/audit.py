"""Checking, once, that a corpus which release 0.1.0 prepared holds all of its recordings' audio.

That release cut some MP3 and Ogg files short, skipped others, mixed channels of opposite phase to
silence, and left paired mels at the wrong level. Most corpora have none of these, and are kept.
"""

import contextlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
from etils import epath

from vocoder_tpu.base.errors import BucketFailure, name_some, tell
from vocoder_tpu.base.parallel import map_ahead
from vocoder_tpu.datasets.analysis import PIECE_FRAMES, Analysis
from vocoder_tpu.datasets.corpus import Corpus
from vocoder_tpu.datasets.folder import AudioFiles
from vocoder_tpu.datasets.paired_mels import PairedMels
from vocoder_tpu.datasets.source import Recording, Source
from vocoder_tpu.datasets.spans import Span
from vocoder_tpu.storage.files import write_whole

AUDITED_FILE = "audited.txt"
PADDING_SECONDS = 0.1  # Decoders differ in how much of an encoder's padding they drop.


def is_audited(folder: Path | epath.Path) -> bool:
    return (folder / AUDITED_FILE).exists()


def mark_audited(folder: Path | epath.Path) -> None:
    if is_audited(folder):
        return
    # A corpus that is read-only is then audited every time.
    with contextlib.suppress(OSError, BucketFailure):
        write_whole(folder / AUDITED_FILE, b"This corpus holds all of its recordings' audio.\n")


def has_all_its_audio(
    corpus: Corpus, source: Source, paired: Callable[[], PairedMels | None]
) -> bool:
    # TFDS does its own decoding, which has not changed.
    if not is_audited(corpus.folder) and isinstance(source, AudioFiles):
        tell(f"Checking the corpus that an earlier release prepared from {source.label}.")
        if harmed := harmed_recordings(corpus, source, paired()):
            tell(f"It lost or misread audio of {name_some(harmed)}, so it is prepared again.")
            return False
    mark_audited(corpus.folder)
    return True


def harmed_recordings(corpus: Corpus, source: AudioFiles, mels: PairedMels | None) -> list[str]:
    spec, clips = corpus.spec, {name: clip for clip, name in enumerate(corpus.index.names)}

    def is_harmed(recording: Recording) -> bool:
        fresh = Analysis(corpus.form, mels).decode(recording)
        clip = clips.get(fresh.entry.name)
        if fresh.entry.unusable or clip is None:
            return not fresh.entry.unusable
        whole = Span(clip, 0, corpus.index.frames[clip])
        lost_seconds = (fresh.entry.frames - whole.stop) * spec.hop_length / spec.sample_rate
        pieces = range(0, whole.stop, PIECE_FRAMES)
        stored = sum(energy(corpus.read(whole, start, PIECE_FRAMES).audio) for start in pieces)
        cancelled = stored < energy(fresh.samples[: whole.stop * spec.hop_length]) / 2
        return lost_seconds > PADDING_SECONDS or cancelled or fresh.fit.gain != 0

    verdicts = map_ahead(is_harmed, source.files)
    return [file.name for file, harmed in zip(source.files, verdicts) if harmed]


def energy(audio: np.ndarray) -> float:
    return float(audio @ audio)

"""Checking that a corpus which release 0.1.0 prepared is fit for a new run.

That release cut some MP3 and Ogg files short, skipped others, mixed channels of opposite phase to
silence, left paired mels at the wrong level, and trained on copies of held-out recordings. Most
corpora have none of these, and are then marked so that they are checked only once.
"""

import contextlib
from pathlib import Path

import numpy as np
from etils import epath

from vocoder_tpu.base.errors import BucketFailure, name_some, tell
from vocoder_tpu.base.parallel import map_ahead
from vocoder_tpu.datasets.analysis import PIECE_FRAMES, Analysis
from vocoder_tpu.datasets.copies import find_copies
from vocoder_tpu.datasets.corpus import Corpus
from vocoder_tpu.datasets.folder import AudioFiles
from vocoder_tpu.datasets.holdout import choose_split
from vocoder_tpu.datasets.inputs import Input
from vocoder_tpu.datasets.paired_mels import PairedMels
from vocoder_tpu.datasets.request import DataRequest
from vocoder_tpu.datasets.source import Recording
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
        write_whole(folder / AUDITED_FILE, b"This corpus is fit for new runs.\n")


def find_flaw(corpus: Corpus, given: Input, request: DataRequest) -> str | None:
    if is_audited(corpus.folder):
        return None
    source = given.source
    tell(f"Checking the corpus that an earlier release prepared from {source.label}.")
    # TFDS does its own decoding, which has not changed.
    if isinstance(source, AudioFiles):
        mels = given.paired_mels(request, corpus.spec)
        if harmed := harmed_recordings(corpus, source, mels):
            return f"It lost or misread audio of {name_some(harmed)}"
    held_out = {clip for clip, _, _ in choose_split(corpus).held_out}
    if copies := sorted({copy for clip in held_out for copy in find_copies(corpus, clip)}):
        return f"It has copies of held-out recordings ({name_some([*map(corpus.name_of, copies)])})"
    mark_audited(corpus.folder)
    return None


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

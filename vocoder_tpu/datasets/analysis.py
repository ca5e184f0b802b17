"""From recordings to records, on every core, in memory that follows no recording's length.

A recording is first decoded whole. Its pieces are then analysed in parallel, so one long recording
uses every core too.
"""

import dataclasses
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from vocoder_tpu.audio.mel import MelSpec, log_mel_of_range
from vocoder_tpu.audio.pitch import track_pitch
from vocoder_tpu.audio.samples import UnusableAudio
from vocoder_tpu.audio.slicing import padded_slice
from vocoder_tpu.base.errors import tell
from vocoder_tpu.base.parallel import map_ahead
from vocoder_tpu.datasets.batch import Batch
from vocoder_tpu.datasets.blocks import BLOCK_FRAMES, BlockFormat
from vocoder_tpu.datasets.corpus import Entry
from vocoder_tpu.datasets.paired_mels import Fit, PairedMels, refuse_misfits
from vocoder_tpu.datasets.source import Recording
from vocoder_tpu.datasets.waveform import read_waveform

PIECE_FRAMES = 32 * BLOCK_FRAMES
PITCH_MARGIN_FRAMES = 16
DECIBELS_PER_NEPER = 8.686


@dataclasses.dataclass(frozen=True)
class Decoded:
    entry: Entry
    samples: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, np.float32))
    fit: Fit = dataclasses.field(default_factory=Fit)  # Of its paired mel.


@dataclasses.dataclass(frozen=True)
class Piece:
    entry: Entry
    start: int
    stop: int
    records: bytes


@dataclasses.dataclass(frozen=True)
class Analysis:
    form: BlockFormat
    mels: PairedMels | None
    peak: float | None = None
    scratch: Path | None = None

    def pieces(self, recordings: Iterable[Recording]) -> Iterator[Piece]:
        """One or more for each recording, in order. An unusable one has one with no records."""
        clips = with_fitting_mels(map_ahead(self.decode, recordings), self.form.spec)
        starts = (
            (clip, start)
            for clip in clips
            for start in range(0, clip.entry.frames or 1, PIECE_FRAMES)
        )
        return map_ahead(self.analyze, starts)

    def decode(self, recording: Recording) -> Decoded:
        name, spec = recording.name, self.form.spec
        try:
            with recording.downloaded() as local:
                samples = read_waveform(local, spec, self.peak, self.scratch)
                digest = local.digest()
        except UnusableAudio as cause:
            return Decoded(Entry(name, unusable=str(cause)))
        if self.mels is None:
            return Decoded(Entry(name, spec.num_frames(len(samples)), digest), samples)
        if name not in self.mels.files:
            return Decoded(Entry(name, unusable="it has no mel"))
        fit = self.mels.fit(name, samples)
        entry = Entry(name, fit.frames, digest + self.mels.files[name].digest())
        return Decoded(entry, samples, fit)

    def analyze(self, clip_and_start: tuple[Decoded, int]) -> Piece:
        (clip, start), spec = clip_and_start, self.form.spec
        stop, hop = min(start + PIECE_FRAMES, clip.entry.frames), spec.hop_length
        if clip.entry.unusable:
            return Piece(clip.entry, start, stop, b"")
        if self.mels is None:
            mel, delay = log_mel_of_range(clip.samples, spec, start, stop), 0
        else:
            whole = self.mels.open(clip.entry.name) if clip.fit.loaded is None else clip.fit.loaded
            mel, delay = self.mels.convert(whole[start:stop], clip.fit.gain), self.mels.delay
        margin = PITCH_MARGIN_FRAMES
        wide = padded_slice(
            clip.samples, (start - margin) * hop - delay, (stop - start + 2 * margin) * hop
        )
        f0 = track_pitch(wide, spec.sample_rate, hop)[margin:-margin] if self.form.f0 else None
        frames = Batch(mel, wide[margin * hop : -margin * hop], f0)
        return Piece(clip.entry, start, stop, self.form.serialize(frames))


def with_fitting_mels(clips: Iterator[Decoded], spec: MelSpec) -> Iterator[Decoded]:
    """Passes clips on until a mel does not fit, and then looks only for more such to name."""
    misfits: dict[str, Fit] = {}
    gains = []
    for clip in clips:
        if clip.fit.fault:
            misfits[clip.entry.name] = clip.fit
        if not misfits:
            gains += [abs(clip.fit.gain) * DECIBELS_PER_NEPER] if clip.fit.gain else []
            yield clip
        elif len(misfits) == 10:
            break
    refuse_misfits(misfits, spec)
    if gains:
        tell(f"Brought {len(gains)} mels to their recordings' level, by up to {max(gains):.1f} dB.")

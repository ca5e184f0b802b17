"""From recordings to records, on every core, in memory that follows no recording's length.

A recording is first decoded to a scratch file, which shows whether all of it is usable. Its
pieces are then analysed in parallel, so one long recording uses every core too.
"""

import dataclasses
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tqdm

from vocoder_tpu.audio.mel import MelSpec, log_mel_of_range
from vocoder_tpu.audio.pitch import track_pitch
from vocoder_tpu.audio.samples import UnusableAudio
from vocoder_tpu.audio.slicing import padded_slice
from vocoder_tpu.base.errors import tell
from vocoder_tpu.base.parallel import map_ahead
from vocoder_tpu.datasets.batch import Batch
from vocoder_tpu.datasets.paired_mels import Fit, PairedMels, refuse_misfits
from vocoder_tpu.datasets.source import Recording, Source
from vocoder_tpu.datasets.store import BLOCK_FRAMES, Entry, serialize

PIECE_FRAMES = 32 * BLOCK_FRAMES
PITCH_MARGIN_FRAMES = 16
DECIBELS_PER_NEPER = 8.686


@dataclasses.dataclass(frozen=True)
class Decoded:
    number: int
    entry: Entry
    samples: Path  # Raw float32.
    fit: Fit = dataclasses.field(default_factory=Fit)  # Of its paired mel.


@dataclasses.dataclass(frozen=True)
class Analysis:
    spec: MelSpec
    f0: bool
    mels: PairedMels | None
    scratch: Path

    def records(self, source: Source) -> Iterator[tuple[Entry, list[bytes]]]:
        """Yields each recording's records, in one piece or more. An unusable one has none."""
        count, recordings = source.recordings()
        pieces = (
            (clip, start)
            for clip in with_fitting_mels(map_ahead(self.decode, enumerate(recordings)), self.spec)
            for start in range(0, clip.entry.frames or 1, PIECE_FRAMES)
        )
        bar_format = "{l_bar}{bar}| {n:.0f}/{total} recordings [{elapsed}<{remaining}]"
        with tqdm.tqdm(desc="Preparing", total=count, bar_format=bar_format, mininterval=1) as bar:
            for clip, stop, records in map_ahead(self.analyze, pieces):
                yield clip.entry, records
                bar.update(clip.number + stop / (clip.entry.frames or 1) - bar.n)
                if stop == clip.entry.frames:
                    clip.samples.unlink()
            bar.update(count - bar.n)

    def decode(self, numbered: tuple[int, Recording]) -> Decoded:
        number, recording = numbered
        name, samples = recording.name, self.scratch / str(number)
        try:
            with samples.open("wb") as file, recording.at_hand() as local:
                size = sum(file.write(block.data) for block in local.decode(self.spec.sample_rate))
                digest = local.digest()
            if size // 4 < self.spec.hop_length:
                raise UnusableAudio("it is shorter than one frame")
        except UnusableAudio as cause:
            return Decoded(number, Entry(name, unusable=str(cause)), samples)
        if self.mels is None:
            return Decoded(number, Entry(name, self.spec.num_frames(size // 4), digest), samples)
        fit = self.mels.fit(name, np.memmap(samples, np.float32, "r"))
        entry = Entry(name, fit.frames, digest + self.mels.files[name].digest())
        return Decoded(number, entry, samples, fit)

    def analyze(self, piece: tuple[Decoded, int]) -> tuple[Decoded, int, list[bytes]]:
        clip, start = piece
        stop, hop = min(start + PIECE_FRAMES, clip.entry.frames), self.spec.hop_length
        if clip.entry.unusable:
            return clip, stop, []
        samples = np.memmap(clip.samples, np.float32, "r")
        if self.mels is None:
            mel, delay = log_mel_of_range(samples, self.spec, start, stop), 0
        else:
            mel = self.mels.read(clip.entry.name, start, stop, clip.fit.gain)
            delay = self.mels.delay
        margin = PITCH_MARGIN_FRAMES
        wide = padded_slice(
            samples, (start - margin) * hop - delay, (stop - start + 2 * margin) * hop
        )
        f0 = track_pitch(wide, self.spec.sample_rate, hop)[margin:-margin] if self.f0 else None
        return clip, stop, serialize(Batch(mel, wide[margin * hop : -margin * hop], f0), self.spec)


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
            continue
        clip.samples.unlink()
        if len(misfits) == 10:
            break
    refuse_misfits(misfits, spec)
    if gains:
        tell(f"Brought {len(gains)} mels to their recordings' level, by up to {max(gains):.1f} dB.")

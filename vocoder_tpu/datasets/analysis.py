"""From recordings to records, on every core, in memory that follows no recording's length.

A recording is first decoded to a scratch file, which shows whether all of it is usable. Its
pieces are then analysed in parallel, so one long recording uses every core too.
"""

import dataclasses
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tqdm

from vocoder_tpu.audio.files import UnusableAudio
from vocoder_tpu.audio.mel import MelSpec, log_mel_of_range
from vocoder_tpu.audio.pitch import track_pitch
from vocoder_tpu.audio.slicing import padded_slice
from vocoder_tpu.base.errors import name_some, require
from vocoder_tpu.base.parallel import map_ahead
from vocoder_tpu.datasets.batch import Batch
from vocoder_tpu.datasets.paired_mels import PairedMels
from vocoder_tpu.datasets.source import Recording, Source
from vocoder_tpu.datasets.store import BLOCK_FRAMES, Index, serialize

PIECE_FRAMES = 32 * BLOCK_FRAMES
PITCH_MARGIN_FRAMES = 16


@dataclasses.dataclass(frozen=True)
class Decoded:
    number: int
    name: str
    samples: Path  # Raw float32.
    frames: int = 0
    digest: str = ""
    unusable: str = ""  # The cause.
    misaligned: bool = False


@dataclasses.dataclass(frozen=True)
class Analysis:
    spec: MelSpec
    f0: bool
    mels: PairedMels | None
    scratch: Path

    def records(self, source: Source, index: Index) -> Iterator[bytes]:
        """Yields the records of every usable recording, filling in `index` as it goes."""
        count, recordings = source.recordings()
        pieces = (
            (clip, start)
            for clip in self.usable(map_ahead(self.decode, enumerate(recordings)), index)
            for start in range(0, clip.frames, PIECE_FRAMES)
        )
        bar_format = "{l_bar}{bar}| {n:.0f}/{total} recordings [{elapsed}<{remaining}]"
        with tqdm.tqdm(desc="Preparing", total=count, bar_format=bar_format, mininterval=1) as bar:
            for clip, stop, records in map_ahead(self.analyze, pieces):
                yield from records
                bar.update(clip.number + stop / clip.frames - bar.n)
                if stop == clip.frames:
                    clip.samples.unlink()
            bar.update(count - bar.n)

    def usable(self, clips: Iterator[Decoded], index: Index) -> Iterator[Decoded]:
        misaligned = []
        for clip in clips:
            if clip.unusable:
                index.skipped[clip.name] = clip.unusable
            elif clip.misaligned:
                misaligned.append(clip.name)
            elif not misaligned:
                index.names.append(clip.name)
                index.frames.append(clip.frames)
                index.digests.append(clip.digest)
                yield clip
                continue
            clip.samples.unlink()
            if len(misaligned) == 10:
                break
        require(
            not misaligned,
            f"These mels do not line up with their audio: {name_some(misaligned)}. Make them with "
            f"teacher forcing, from the same audio, as {self.spec}.",
        )

    def decode(self, numbered: tuple[int, Recording]) -> Decoded:
        number, recording = numbered
        clip = Decoded(number, recording.name, self.scratch / str(number))
        try:
            with clip.samples.open("wb") as file, recording.at_hand() as local:
                size = sum(file.write(block.data) for block in local.decode(self.spec.sample_rate))
                digest = local.digest()
            if size // 4 < self.spec.hop_length:
                raise UnusableAudio("it is shorter than one frame")
        except UnusableAudio as cause:
            return dataclasses.replace(clip, unusable=str(cause))
        if self.mels is None:
            frames = self.spec.num_frames(size // 4)
            return dataclasses.replace(clip, frames=frames, digest=digest)
        return dataclasses.replace(
            clip,
            frames=len(self.mels.read(clip.name)),
            digest=digest + self.mels.files[clip.name].digest(),
            misaligned=not self.mels.matches(clip.name, np.memmap(clip.samples, np.float32, "r")),
        )

    def analyze(self, piece: tuple[Decoded, int]) -> tuple[Decoded, int, list[bytes]]:
        clip, start = piece
        stop, hop = min(start + PIECE_FRAMES, clip.frames), self.spec.hop_length
        samples = np.memmap(clip.samples, np.float32, "r")
        if self.mels is None:
            mel, delay = log_mel_of_range(samples, self.spec, start, stop), 0
        else:
            mel, delay = self.mels.read(clip.name)[start:stop], self.mels.delay
        margin = PITCH_MARGIN_FRAMES
        wide = padded_slice(
            samples, (start - margin) * hop - delay, (stop - start + 2 * margin) * hop
        )
        f0 = track_pitch(wide, self.spec.sample_rate, hop)[margin:-margin] if self.f0 else None
        return clip, stop, serialize(Batch(mel, wide[margin * hop : -margin * hop], f0), self.spec)

"""Writing parts of a corpus. One machine writes them all, or each of Beam's workers writes some."""

import dataclasses
import itertools
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import tqdm

from vocoder_tpu.datasets.analysis import Analysis
from vocoder_tpu.datasets.corpus import Entry, Index
from vocoder_tpu.datasets.layout import Layout
from vocoder_tpu.datasets.paired_mels import PairedMels
from vocoder_tpu.datasets.source import Group
from vocoder_tpu.datasets.waveform import analyzing_in_threads
from vocoder_tpu.storage.files import move_file

BAR_FORMAT = "{l_bar}{bar}| {n:.0f}/{total} recordings [{elapsed}<{remaining}]"


@dataclasses.dataclass(frozen=True)
class Work:
    """Parts that are yet to be written, of one source."""

    layout: Layout
    groups: dict[int, Group]  # By the number of the part.
    prefix: str
    mels: PairedMels | None
    peak: float | None


PartWriter = Callable[[Sequence[Work], Path], None]  # It is given a scratch folder too.


def write_parts(works: Sequence[Work], scratch: Path, quiet: bool = False) -> None:
    count = sum(len(group) for work in works for group in work.groups.values())
    bar = tqdm.tqdm(None, "Preparing", count, bar_format=BAR_FORMAT, mininterval=1, disable=quiet)
    with bar, analyzing_in_threads(), tempfile.TemporaryDirectory(dir=scratch) as own:
        for work in works:
            write_source(work, Path(own), bar.update)
        bar.update(count - bar.n)


def write_source(work: Work, scratch: Path, advance: Callable[[float], object]) -> None:
    """The analysis runs on from one part into the next, so that no core waits for an upload."""
    analysis = Analysis(work.layout.form, work.mels, work.peak, scratch)
    pieces = analysis.pieces(itertools.chain.from_iterable(work.groups.values()))
    for part, group in work.groups.items():
        entries: list[Entry] = []
        with (scratch / "shard").open("wb") as shard:
            while len(entries) < len(group):
                piece = next(pieces)
                entry = piece.entry
                shard.write(piece.records)
                # A hair less, as rounding must not take the bar past its end.
                advance(((piece.stop - piece.start) / entry.frames if entry.frames else 1) - 1e-9)
                if piece.stop == entry.frames:
                    entries.append(dataclasses.replace(entry, name=work.prefix + entry.name))
        move_file(scratch / "shard", work.layout.shard(part))
        work.layout.write_index(part, Index.of(entries))
    next(pieces, None)  # Lets the analysis end, and say what it has to.

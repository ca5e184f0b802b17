"""A recording's samples, in memory that does not follow its length."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import threadpoolctl

from vocoder_tpu.audio.mel import MelSpec
from vocoder_tpu.audio.samples import UnusableAudio
from vocoder_tpu.datasets.source import Recording

MOST_IN_MEMORY = 2**19  # Samples.


def read_waveform(
    recording: Recording, spec: MelSpec, peak: float | None = None, scratch: Path | None = None
) -> np.ndarray:
    """Decodes all of it, which shows whether it is usable. A long one is a mapped scratch file."""
    blocks, first, length = recording.decode(spec.sample_rate), [], 0
    while length <= MOST_IN_MEMORY and (block := next(blocks, None)) is not None:
        first.append(block)
        length += len(block)
    if length < spec.hop_length:
        raise UnusableAudio("it is shorter than one frame")
    if length <= MOST_IN_MEMORY:
        samples = np.concatenate(first)
    else:
        with tempfile.TemporaryFile(dir=scratch) as file:
            file.writelines(block.data for block in first)
            file.writelines(block.data for block in blocks)
            file.flush()
            samples = np.memmap(file, np.float32, "r+")
    if peak and (own_peak := max(samples.max(), -samples.min())) > np.finfo(np.float32).tiny:
        samples *= peak / own_peak
    return samples


@contextlib.contextmanager
def analyzing_in_threads() -> Iterator[None]:
    """Each thread has a core of its own, so BLAS must not start more."""
    # Once glibc has freed a block this large, it keeps smaller ones for reuse. Otherwise each
    # recording's arrays are paged in anew, which takes a third of the time.
    np.empty(30_000_000, np.uint8)
    with threadpoolctl.threadpool_limits(1):
        yield

"""Reading any recording as mono float32 at a given rate, and writing WAV files."""

import contextlib
import io
import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile
import soxr

from vocoder_tpu.audio.samples import UnusableAudio, to_mono
from vocoder_tpu.storage.files import PathLike, local_copy, write_whole


@contextlib.contextmanager
def local_audio(path: PathLike) -> Iterator[Path]:
    try:
        with local_copy(path) as local:
            yield local
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise UnusableAudio(f"it cannot be opened ({error.strerror or 'not found'})") from None


def stream_audio(path: PathLike, sample_rate: int) -> Iterator[np.ndarray]:
    """Yields a recording in blocks, so memory does not follow its length."""
    from vocoder_tpu.audio.decoding import decode  # Synthesis from mels need not load FFmpeg.

    with local_audio(path) as local:
        for rate, blocks in itertools.groupby(decode(local), lambda block: block[1]):
            mono = (to_mono(samples) for samples, _ in blocks)
            if rate == sample_rate:
                yield from mono
            else:
                resampler = soxr.ResampleStream(rate, sample_rate, 1)
                yield from map(resampler.resample_chunk, mono)
                yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)


def read_audio(path: PathLike, sample_rate: int) -> np.ndarray:
    return np.concatenate(list(stream_audio(path, sample_rate)))


def write_wav(path: PathLike, audio: np.ndarray, sample_rate: int) -> None:
    """16-bit. Samples beyond full scale are clipped."""
    content = io.BytesIO()
    soundfile.write(content, audio, sample_rate, "PCM_16", format="WAV")
    write_whole(path, content.getvalue())

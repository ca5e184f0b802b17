"""Reading any recording as mono float32 at a given rate, and writing WAV files."""

import contextlib
import io
import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile
import soxr

from vocoder_tpu.base.errors import Refusal
from vocoder_tpu.storage.files import PathLike, local_copy, write_whole

BLOCK_SAMPLES = 2**18
MAX_PEAK = 64.0  # Float audio may overshoot 1. Far beyond that, it is unscaled integers.
# A writer that could not seek back leaves about 2 ** 31 or 2 ** 32 in place of the true size.
UNKNOWN_SIZE = 2**31 - 2**24


class UnusableAudio(Refusal):
    """One recording cannot be used. The message is the cause, without the name."""


class ForwardOnly(soundfile.SoundFile):
    """soundfile seeks after each read, which fails on a FLAC file that was written to a pipe."""

    def seekable(self) -> bool:
        return False


def check_samples(audio: np.ndarray) -> np.ndarray:
    peak = np.abs(audio).max(initial=0)
    if not np.isfinite(peak):
        raise UnusableAudio("it has NaN or infinite samples")
    if peak > MAX_PEAK:
        raise UnusableAudio(f"its samples reach {peak:g}, where full scale is 1")
    return audio


def resample(audio: np.ndarray, from_rate: float, to_rate: int) -> np.ndarray:
    return audio if from_rate == to_rate else soxr.resample(audio, from_rate, to_rate)


@contextlib.contextmanager
def local_audio(path: PathLike) -> Iterator[Path]:
    try:
        with local_copy(path) as local:
            yield local
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise UnusableAudio(f"it cannot be opened ({error.strerror or 'not found'})") from None


@contextlib.contextmanager
def open_audio(path: PathLike) -> Iterator[soundfile.SoundFile]:
    try:
        with (
            local_audio(path) as local,
            local.open("rb") as file,
            # Given a descriptor, libsndfile goes by the content and not by the name.
            ForwardOnly(os.dup(file.fileno())) as sound,
        ):
            yield sound
    except soundfile.LibsndfileError as error:
        raise UnusableAudio(f"it is not whole audio ({error.error_string.rstrip('.')})") from None


def require_whole(sound: soundfile.SoundFile, samples_read: int) -> None:
    """libsndfile reads what it can of a file, and tells of the rest only in its log, if at all."""
    sizes = re.search(
        r"(?:data|SSND|riff|Data Size) *: (\d+) \(should be (\d+)\)", sound.extra_info
    )
    if (
        (sizes and int(sizes[2]) < int(sizes[1]) < UNKNOWN_SIZE)
        or "lacks an end-of-stream" in sound.extra_info
        or (sound.format == "MP3" and samples_read < 0.9 * sound.frames)
    ):
        raise UnusableAudio("it is truncated, or its header overstates its length")
    unread = 1 - os.lseek(sound.name, 0, os.SEEK_CUR) / os.fstat(sound.name).st_size
    if sound.format == "MP3" and unread > 0.1:
        raise UnusableAudio("it does not state its length, so only part decodes; convert it to WAV")
    if samples_read == 0:
        raise UnusableAudio("it has no samples")


def stream_audio(path: PathLike, sample_rate: int) -> Iterator[np.ndarray]:
    """Yields a recording in blocks, so memory does not follow its length."""
    with open_audio(path) as sound:
        resampler = soxr.ResampleStream(sound.samplerate, sample_rate, 1)
        samples_read, last = 0, False
        while not last:
            block = check_samples(sound.read(BLOCK_SAMPLES, "float32", always_2d=True)).mean(axis=1)
            samples_read, last = samples_read + len(block), len(block) == 0
            yield (
                block if sound.samplerate == sample_rate else resampler.resample_chunk(block, last)
            )
        require_whole(sound, samples_read)


def read_audio(path: PathLike, sample_rate: int) -> np.ndarray:
    return np.concatenate(list(stream_audio(path, sample_rate)))


def write_wav(path: PathLike, audio: np.ndarray, sample_rate: int) -> None:
    """16-bit. Samples beyond full scale are clipped."""
    content = io.BytesIO()
    soundfile.write(content, audio, sample_rate, "PCM_16", format="WAV")
    write_whole(path, content.getvalue())

"""How much audio a file promises. FFmpeg decodes what is there, and does not miss the rest."""

import contextlib
import mmap
import re
from collections.abc import Iterator
from pathlib import Path

import av

# A writer that could not seek back leaves about 2 ** 31 or 2 ** 32 in place of the true size.
UNKNOWN_BYTES = 2**31 - 2**25
# What may follow a WAV's audio: a byte of padding, then a chunk or a tag.
CHUNK_NAME = re.compile(rb"\0?([\w ]{4}|ID3|TAG)")


def stated_seconds(container: av.container.InputContainer, audio_bytes: int) -> float:
    """The length in the file's header, or 0 if it has none."""
    stream = container.streams.audio[0]
    if stream.duration and stream.time_base:
        seconds = float(stream.duration * stream.time_base)
    else:
        seconds = (container.duration or 0) / av.time_base if len(container.streams) == 1 else 0
    size = seconds * (stream.codec_context.bit_rate or 0) / 8
    # For these FFmpeg may have only guessed, by dividing what is there by the bit rate.
    kind = container.format.name
    guessed = kind == "aac" or (kind == "mp3" and size < 1.01 * audio_bytes)
    return 0 if guessed or UNKNOWN_BYTES < size < 2**32 + 2**25 else seconds


@contextlib.contextmanager
def mapped(path: Path) -> Iterator[mmap.mmap]:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        yield content


def is_cut_short(path: Path, kind: str) -> bool:
    """For the containers whose length FFmpeg takes from the file's size, whatever they state."""
    with mapped(path) as content:
        if kind == "ogg":  # Its last page must be whole, and flagged as the end of a stream.
            page = content[content.rfind(b"OggS\0") :]
            if len(page) < 27:
                return True
            return not page[5] & 4 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]])
        if kind == "w64":  # Its size counts up to 7 bytes of padding.
            return len(content) < int.from_bytes(content[16:24], "little", signed=True) - 7
        if kind == "caf":
            size = content.find(b"data") + 4
            return len(content) < size + 8 + int.from_bytes(content[size : size + 8], signed=True)
        return content[:4] == b"RIFF" and len(content) < wav_data_end(content) < UNKNOWN_BYTES


def outruns_its_header(path: Path) -> bool:
    """A recorder that is killed leaves a WAV whose audio goes on past the size that it states."""
    with mapped(path) as content:
        if content[:4] != b"RIFF":
            return False
        end = wav_data_end(content)
        return len(content) > end + 256 and not CHUNK_NAME.match(content[end : end + 5])


def wav_data_end(content: mmap.mmap) -> int:
    chunk = 12
    while True:
        end = chunk + 8 + int.from_bytes(content[chunk + 4 : chunk + 8], "little")
        if content[chunk : chunk + 4] in (b"data", b""):
            return end if content[chunk : chunk + 4] else 0
        chunk = end + end % 2

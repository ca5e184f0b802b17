"""Decoding a local file with FFmpeg, through PyAV."""

import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av
import numpy as np

from vocoder_tpu.audio.samples import UnusableAudio
from vocoder_tpu.audio.truncation import is_cut_short, outruns_its_header, stated_seconds

BLOCK_SAMPLES = 2**18
OPTIONS = {
    # Playlists and the like name other files and addresses. So only these containers are opened,
    # and they can read nothing but the descriptor that they are given.
    "format_whitelist": "aac,aiff,amr,asf,au,caf,flac,matroska,mov,mp3,nistsphere,ogg,w64,wav",
    "protocol_whitelist": "fd",
    # Searching a WAV for compressed audio in disguise takes longer than decoding it.
    "max_probe_packets": "1",
}
# Tags come in any encoding. Before version 19, PyAV must be told not to insist on UTF-8.
ANY_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}
CODEC_DELAY_SECONDS = 0.1  # A lossy file's stated length may count its encoder's padding.


def decode(path: Path) -> Iterator[tuple[np.ndarray, int]]:
    """Yields blocks of (samples, channels) in float32, each with its rate."""
    with path.open("rb") as file:
        if not path.stat().st_size:
            raise UnusableAudio("it is empty")
        if os.pread(file.fileno(), 4, 0) == b"RIFX":
            raise UnusableAudio(
                "it is a big-endian WAV, which FFmpeg misreads; convert it with sox"
            )
        # Given a descriptor, FFmpeg goes by the content and not by the name.
        options = OPTIONS | {"fd": str(file.fileno())}
        options |= {"ignore_length": "1"} if outruns_its_header(path) else {}
        try:
            container = av.open("fd:", container_options=options, **ANY_TAGS)
        except av.FFmpegError:
            raise UnusableAudio("it is not audio, or its header is damaged or cut off") from None
        with container:
            if not container.streams.audio:
                raise UnusableAudio("it has no audio track")
            if is_cut_short(path, container.format.name):
                raise UnusableAudio("it is truncated")
            # Joined files can change their rate or channels on the way.
            for (rate, *_), frames in itertools.groupby(
                whole_frames(container), lambda f: (f.rate, f.layout.name, f.format.name)
            ):
                waiting = av.AudioFifo()
                for frame in frames:
                    frame.pts = None  # Or the queue would insist on times with no gaps.
                    waiting.write(frame)
                    if block := waiting.read(BLOCK_SAMPLES):
                        yield as_floats(block), rate
                if block := waiting.read():
                    yield as_floats(block), rate


def as_floats(block: av.AudioFrame) -> np.ndarray:
    """At full scale 1. FFmpeg's converter takes longer to set up than a clip does to decode."""
    raw = block.to_ndarray()
    samples = (raw.T if block.format.is_planar else raw.reshape(block.samples, -1)).astype("f")
    if raw.dtype.kind != "f":
        samples *= 2.0 ** (1 - 8 * raw.itemsize)
    return samples - 1 if raw.dtype.kind == "u" else samples


def whole_frames(container: av.container.InputContainer) -> Iterator[av.AudioFrame]:
    """The first audio track's frames. Raises `UnusableAudio` if any are missing."""
    stream, is_mp3 = container.streams.audio[0], container.format.name == "mp3"
    size = container.size or 0
    seconds, start, tagged = 0.0, size, False
    try:
        for packet in container.demux(stream):
            start = start if packet.pos is None else min(start, packet.pos)
            try:
                frames = packet.decode()
            except av.InvalidDataError:
                # An MP3's tags are not framed. They follow its audio, or lie between joined files.
                tagged = tagged or any(tag in bytes(packet) for tag in (b"ID3", b"TAG"))
                if is_mp3 and (tagged or (packet.pos or 0) + packet.size >= size):
                    continue
                raise
            for frame in frames:
                seconds += frame.samples / frame.rate
                yield frame
    except av.error.PatchWelcomeError:
        raise UnusableAudio(f"FFmpeg cannot decode what follows {seconds:.2f} s") from None
    except av.FFmpegError:
        raise UnusableAudio(f"it is truncated or damaged at {seconds:.2f} s") from None
    stated = stated_seconds(container, size - start)
    if seconds < stated - (CODEC_DELAY_SECONDS if stream.codec_context.codec.lossy else 2e-3):
        raise UnusableAudio(f"it is truncated, to {seconds:.2f} s of its {stated:.2f} s")
    if not seconds:
        raise UnusableAudio("it has no samples")

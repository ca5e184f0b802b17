import os
import socket
import subprocess
import sys

import numpy as np
import pytest
import soundfile

from tests.speech import RATE, SAMPLE, sample, tool, write
from vocoder_tpu.audio.files import read_audio, write_wav
from vocoder_tpu.audio.mel import MelSpec, log_mel
from vocoder_tpu.audio.samples import UnusableAudio

ORIGINAL = SAMPLE / "01.flac"


def encode(name, options, folder):
    path = folder / name
    if path.suffix in (".mp3", ".opus", ".m4a", ".webm", ".caf"):
        tool("ffmpeg", "-i", ORIGINAL, *options.split(), path)
    else:
        tool("sox", "-v", "0.5", ORIGINAL, *options.split(), path)
    return path


@pytest.mark.parametrize(
    ("name", "options", "tolerance"),
    [
        ("a.wav", "-b 16", 0.01),
        ("a.WAV", "-b 24", 0.001),
        ("a.wav", "-b 32 -c 2", 0.001),
        ("a.wav", "-e floating-point -b 32 -r 96000", 0.001),
        ("a.wav", "-e floating-point -b 64 -r 44100 -c 6", 0.001),
        ("a.wav", "-b 24 -r 16000", 0.005),
        ("a.flac", "-b 24 -r 48000 -c 2", 0.001),
        ("a.aiff", "-b 24", 0.001),
        ("a.ogg", "-C 8", 0.07),
        ("a.mp3", "-af volume=0.5 -b:a 160k", 0.07),
        ("a.mp3", "-af volume=0.5 -q:a 0 -ar 44100", 0.07),
        ("a.opus", "-af volume=0.5 -b:a 160k", 0.07),
    ],
)
def test_every_format_gives_the_same_mel(tmp_path, name, options, tolerance):
    audio, spec = read_audio(encode(name, options, tmp_path), RATE), MelSpec(max_hz=7000)
    assert abs(len(audio) - len(sample())) <= 2
    actual, expected = log_mel(audio, spec), log_mel(sample() / 2, spec)
    assert np.abs(actual - expected)[expected > -7].mean() < tolerance


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE"])
@pytest.mark.parametrize("channels", [1, 2])
def test_lossless_files_keep_their_exact_samples(tmp_path, subtype, channels):
    noise = np.random.default_rng(0).uniform(-1, 1, (300_001, channels))
    for kind in ("WAV", "FLAC", "AIFF"):
        if soundfile.check_format(kind, subtype) and (kind, subtype) != ("AIFF", "PCM_U8"):
            soundfile.write(tmp_path / "a", noise, RATE, subtype, format=kind)
            expected = soundfile.read(tmp_path / "a", dtype="float32", always_2d=True)[0]
            np.testing.assert_array_equal(read_audio(tmp_path / "a", RATE), expected.mean(axis=1))


@pytest.mark.parametrize("kept", [0.66, 0.97])
@pytest.mark.parametrize(
    "kind", ["wav", "flac", "ogg", "opus", "mp3", "aiff", "w64", "au", "caf", "m4a", "webm"]
)
def test_a_truncated_file_is_unusable(tmp_path, kind, kept):
    path = encode(f"a.{kind}", "", tmp_path)
    os.truncate(path, int(path.stat().st_size * kept))
    with pytest.raises(UnusableAudio, match=r"truncated|cut off"):
        read_audio(path, RATE)


def piped(options):
    return tool("ffmpeg", "-i", ORIGINAL, *options.split(), "-").stdout


def saved(folder, name, options=""):
    return encode(name, options, folder).read_bytes()


def with_cover_art(folder):
    pixels = np.random.default_rng(0).bytes(3 * 400 * 400)
    raw = "-f rawvideo -pix_fmt rgb24 -s 400x400 -i -"
    tool("ffmpeg", *raw.split(), folder / "c.png", input=pixels)
    return saved(folder, "art.mp3", f"-i {folder}/c.png -map 0 -map 1 -c:v copy")


def with_unfilled_sizes(folder):
    content = bytearray(write(folder / "a.wav", sample(), subtype="PCM_16").read_bytes())
    content[4:8] = content[40:44] = bytes(4)
    return content


AWKWARD = {
    "piped wav": lambda _: piped("-f wav"),
    "piped flac": lambda _: piped("-f flac"),
    "piped ogg": lambda _: piped("-f ogg"),
    "piped webm": lambda _: piped("-f webm"),
    "mp3 with no length header": lambda _: piped("-q:a 4 -f mp3"),
    "chained ogg": lambda _: piped("-t 2 -f ogg") + piped("-ss 2 -f ogg"),
    "joined mp3": lambda at: saved(at, "1.mp3", "-t 2") + saved(at, "2.mp3", "-ss 2"),
    "padded mp3": lambda at: saved(at, "a.mp3") + bytes(9000),
    "m4a": lambda at: saved(at, "a.m4a"),
    "webm": lambda at: saved(at, "a.webm"),
    "tags in GBK": lambda _: piped("-metadata title=XXXX -f wav").replace(
        b"XXXX", "声音".encode("gbk")
    ),
    "cover art": with_cover_art,
    "unfilled sizes": with_unfilled_sizes,
}


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_files_are_read_whole_whatever_they_are_called(tmp_path, name):
    (tmp_path / "take.wav").write_bytes(AWKWARD[name](tmp_path))
    audio = read_audio(tmp_path / "take.wav", RATE)
    assert -2 <= len(audio) - len(sample()) < 2400
    assert np.sum(audio**2) == pytest.approx(np.sum(sample() ** 2), rel=0.15)


def test_a_wav_with_more_audio_than_its_header_states_is_read_whole(tmp_path):
    """A recorder that was killed leaves the size that it last wrote."""
    content = with_unfilled_sizes(tmp_path)
    content[4:8], content[40:44] = (4036).to_bytes(4, "little"), (4000).to_bytes(4, "little")
    (tmp_path / "a.wav").write_bytes(content)
    np.testing.assert_array_equal(read_audio(tmp_path / "a.wav", RATE), sample())


def test_what_follows_a_wavs_audio_is_not_taken_for_audio(tmp_path):
    content = write(tmp_path / "a.wav", sample(), subtype="PCM_16").read_bytes()
    (tmp_path / "a.wav").write_bytes(content + b"LIST" + (9000).to_bytes(4, "little") + b"x" * 9000)
    np.testing.assert_array_equal(read_audio(tmp_path / "a.wav", RATE), sample())


@pytest.mark.parametrize(("gains", "level"), [((1, -1), 1), ((0.6, -1), 0.8), ((1, 0), 0.5)])
def test_channels_never_cancel(tmp_path, gains, level):
    path = write(tmp_path / "a.wav", sample()[:, None] * gains)
    np.testing.assert_allclose(read_audio(path, RATE), level * sample(), atol=1e-6)


@pytest.mark.parametrize("name", ["a.wav", "a.m3u8"])
@pytest.mark.parametrize(
    "playlist",
    [
        "ffconcat version 1.0\nfile other.mp3\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:9\n#EXTINF:5,\n{folder}/other.mp3\n#EXT-X-ENDLIST\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:9\n#EXTINF:5,\nhttp://{address}/a.mp3\n#EXT-X-ENDLIST\n",
    ],
    ids=["concat", "playlist of a file", "playlist of an address"],
)
def test_no_file_opens_another_file_or_an_address(tmp_path, monkeypatch, playlist, name):
    monkeypatch.chdir(tmp_path)
    encode("other.mp3", "", tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        (tmp_path / name).write_text(playlist.format(folder=tmp_path, address=address))
        with pytest.raises(UnusableAudio, match="not audio"):
            read_audio(tmp_path / name, RATE)
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


@pytest.mark.slow
def test_ffmpeg_is_not_loaded_until_audio_is_read():
    code = "import sys, vocoder_tpu.cli.synthesize; sys.exit('av' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"a transcript", "not audio"),
        (np.zeros(0), "no samples"),
        (np.array([0, np.nan]), "NaN"),
        (np.array([0, 12000.0]), "full scale is 1"),
    ],
)
def test_other_faults_are_named(tmp_path, content, cause):
    path = tmp_path / "a.wav"
    path.write_bytes(content) if isinstance(content, bytes) else write(path, content)
    with pytest.raises(UnusableAudio, match=cause):
        read_audio(path, RATE)


def test_samples_above_one_never_wrap(tmp_path):
    loud = np.array([1.5, -1.5, 1.0, 0.25], np.float32)
    np.testing.assert_array_equal(read_audio(write(tmp_path / "in.wav", loud), RATE), loud)
    write_wav(tmp_path / "out.wav", loud, RATE)
    np.testing.assert_allclose(soundfile.read(tmp_path / "out.wav")[0], [1, -1, 1, 0.25], atol=1e-4)

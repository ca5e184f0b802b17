import functools
import hashlib
import http.server
import tarfile
import threading

import numpy as np
import pytest

from tests.speech import RATE, sample, write
from vocoder_tpu.audio.mel import MelSpec
from vocoder_tpu.base.errors import Refusal, Unavailable
from vocoder_tpu.datasets.offline_tfds import tfds
from vocoder_tpu.datasets.prepare import DataRequest, prepare
from vocoder_tpu.datasets.store import Span


def clips_of(data):
    corpus = prepare(DataRequest(data), MelSpec(), f0=False)
    return {
        name: corpus.read_span(Span(clip, 0, corpus.index.frames[clip])).audio
        for clip, name in enumerate(corpus.index.names)
    }


@pytest.fixture
def ljspeech_archive(tmp_path, monkeypatch):
    """Points the real builder at a small archive on a loopback server."""
    folder = tmp_path / "LJSpeech-1.1"
    for number in (1, 2):
        write(folder / f"wavs/LJ00{number}.wav", sample(number, 1), subtype="PCM_16")
    (folder / "metadata.csv").write_text("LJ001|One.|One.\nLJ002|Two.|Two.\n")
    archive = tmp_path / "LJSpeech-1.1.tar.bz2"
    with tarfile.open(archive, "w:bz2") as tar:
        tar.add(folder, folder.name)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        url, content = f"http://127.0.0.1:{server.server_port}/{archive.name}", archive.read_bytes()
        builder = tfds.builder_cls("ljspeech")
        info = tfds.download.checksums.UrlInfo(
            tfds.core.utils.Size(len(content)), hashlib.sha256(content).hexdigest(), archive.name
        )
        monkeypatch.setattr(f"{builder.__module__}._DL_URL", url)
        monkeypatch.setattr(builder, "url_infos", {url: info})
        yield archive
        server.shutdown()


def test_the_real_ljspeech_builder(ljspeech_archive):
    clips = clips_of("tfds:ljspeech")
    assert sorted(clips) == ["LJ001", "LJ002"]
    np.testing.assert_array_equal(clips["LJ002"], sample(2)[: 86 * 256])


def test_a_failed_download_gives_the_way_out(ljspeech_archive):
    ljspeech_archive.unlink()
    with pytest.raises(Unavailable, match=r"tfds:ljspeech .*404.* --data"):
        clips_of("tfds:ljspeech")


def tone(rate):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(rate) / rate)


def stand_in(name, data_dir, rate, splits):
    """A dataset with the real builder's name and features, holding a tone in each split."""
    builder = tfds.builder(name, data_dir=data_dir)
    builder.data_path.mkdir(parents=True)
    features = builder.info.features
    writer = tfds.core.SequentialWriter(builder.info, max_examples_per_shard=9)
    writer.initialize_splits(splits)
    for split in splits:
        example = {
            key: "" if f.np_dtype in (np.str_, np.object_) else 0 for key, f in features.items()
        }
        speech = np.round(tone(rate) * 32768).astype(features["speech"].np_dtype)
        writer.add_examples({split: [example | {"id": split, "speech": speech}]})
    writer.close_all()


LIBRITTS = ["dev_clean", "test_clean", "train_clean100", "train_other500"]


@pytest.mark.parametrize(
    ("data", "rate", "splits", "expected"),
    [
        ("vctk", 48000, ["train"], ["train"]),
        ("libritts", 24000, LIBRITTS, LIBRITTS[2:]),
        ("libritts@dev_clean", 24000, LIBRITTS, ["dev_clean"]),
    ],
)
def test_level_rate_and_split(data_dir, data, rate, splits, expected):
    stand_in(data.partition("@")[0], data_dir, rate, splits)
    clips = clips_of(f"tfds:{data}")
    assert sorted(clips) == expected
    np.testing.assert_allclose(clips[expected[0]][200:20000], tone(RATE)[200:20000], atol=1e-3)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("ljspech", "no dataset 'ljspech'"),
        ("mnist", "audio feature"),
        ("vctk@dev", "one of: train"),
    ],
)
def test_other_names_are_refused(data_dir, data, message):
    stand_in("vctk", data_dir, 48000, ["train"])
    with pytest.raises(Refusal, match=message):
        clips_of(f"tfds:{data}")

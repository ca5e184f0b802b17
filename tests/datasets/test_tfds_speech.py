import functools
import hashlib
import http.server
import os
import shutil
import socket
import sys
import tarfile
import threading
import types

import numpy as np
import pytest

from tests.speech import RATE, sample, write
from vocoder_tpu.audio.mel import MelSpec
from vocoder_tpu.base.errors import Refusal, Unavailable
from vocoder_tpu.datasets import inventory, offline_tfds, quiet_tensorflow  # noqa: F401
from vocoder_tpu.datasets.offline_tfds import tfds
from vocoder_tpu.datasets.prepare import DataRequest, prepare
from vocoder_tpu.datasets.spans import Span


def clips_of(data):
    corpus = prepare(DataRequest(data), MelSpec(), f0=False)
    return {
        name: corpus.read_span(Span(clip, 0, corpus.index.frames[clip])).audio
        for clip, name in enumerate(corpus.index.names)
    }


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Points a real builder at small archives on a loopback server, and at nothing else."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()

        def publish(name, archives, port=server.server_port):
            urls = {key: f"http://127.0.0.1:{port}/{path.name}" for key, path in archives.items()}
            infos = {
                urls[key]: tfds.download.checksums.UrlInfo(
                    tfds.core.utils.Size(path.stat().st_size),
                    hashlib.sha256(path.read_bytes()).hexdigest(),
                    path.name,
                )
                for key, path in archives.items()
            }
            builder = tfds.builder_cls(name)
            place = ("_DL_URLS", urls) if name == "libritts" else ("_DL_URL", urls["train"])
            monkeypatch.setattr(sys.modules[builder.__module__], *place)
            monkeypatch.setattr(builder, "url_infos", infos)

        yield publish
        server.shutdown()


def archived(folder, kind):
    with tarfile.open(archive := folder.with_name(f"{folder.name}.tar.{kind}"), f"w:{kind}") as tar:
        tar.add(folder, folder.name)
    return archive


@pytest.fixture
def ljspeech_archive(tmp_path, publish):
    folder = tmp_path / "LJSpeech-1.1"
    for number in (1, 2):
        write(folder / f"wavs/LJ00{number}.wav", sample(number, 1), subtype="PCM_16")
    (folder / "metadata.csv").write_text("LJ001|One.|One.\nLJ002|Two.|Two.\n")
    publish("ljspeech", {"train": (archive := archived(folder, "bz2"))})
    return archive


@pytest.fixture
def libritts_archives(tmp_path, publish):
    archives = {}
    for number, split in enumerate(LIBRITTS, 1):
        write(tmp_path / split / f"19/198/19_198_{number}.wav", sample(number, 1), subtype="PCM_16")
        (tmp_path / split / "speakers.tsv").touch()
        archives[split] = archived(tmp_path / split, "gz")
    publish("libritts", archives)
    return archives


def test_libritts_downloads_only_the_split_and_only_once(libritts_archives, data_dir):
    wanted = libritts_archives.pop("train_clean100")
    for archive in libritts_archives.values():
        archive.unlink()
    clips = clips_of("tfds:libritts@train_clean100")
    assert list(clips) == ["19_198_3.wav"]
    np.testing.assert_array_equal(clips["19_198_3.wav"], sample(3)[: 86 * 256])
    assert not list(data_dir.rglob("*.tar.gz"))
    wanted.unlink()
    request = DataRequest("tfds:libritts@train_clean100")
    assert prepare(request, MelSpec(hop_length=128), f0=False).index.frames == [172]
    with pytest.raises(Refusal, match="one of: dev_clean, "):
        clips_of("tfds:libritts@train_clean_100")


def test_unpacked_audio_is_kept_while_it_is_read_and_never_left_half_deleted(
    libritts_archives, data_dir, monkeypatch
):
    clips_of("tfds:libritts@dev_clean")
    (folder,) = data_dir.glob("vocoder_audio_*")
    (folder / "usage.json").unlink(missing_ok=True)
    for path in folder.iterdir():
        os.utime(path, (0, 0))
    prepare(DataRequest("tfds:libritts@dev_clean"), MelSpec(hop_length=128), f0=False)
    (listed,) = inventory.named(inventory.list_corpora(idle_days=30), [folder.name])
    assert not listed.is_unused

    def killed_midway(_):
        (folder / "19_198_1.wav").unlink()

    monkeypatch.setattr(inventory, "remove_folder", killed_midway)
    listed.delete()
    again = prepare(DataRequest("tfds:libritts@dev_clean"), MelSpec(hop_length=200), f0=False)
    assert again.index.names == ["19_198_1.wav"]


def test_libritts_goes_into_a_bucket_and_leaves_the_disk_free(libritts_archives, gcs, tmp_path):
    assert list(clips_of("tfds:libritts")) == ["19_198_3.wav", "19_198_4.wav"]
    assert sum(path.stat().st_size for path in (tmp_path / "cache").rglob("*.*")) == 0
    assert all(str(each.folder).startswith("gs://") for each in inventory.list_corpora(30))


@pytest.mark.parametrize(
    ("data", "lacking", "message"),
    [
        ("vctk", "program", "needs the program ffmpeg"),
        ("vctk", "space", r"needs about .* has 0\.0 GB free"),
        ("libritts@dev_clean", "space", r"needs about .* has 0\.0 GB free"),
        ("vctk@dev", "space", "no split 'dev'"),
    ],
)
def test_what_would_fail_later_is_refused_before_the_download(
    libritts_archives, publish, monkeypatch, capsys, data, lacking, message
):
    publish("vctk", {"train": libritts_archives["dev_clean"]})
    monkeypatch.setattr(shutil, "which", lambda _: lacking != "program")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=1000))
    with pytest.raises(Refusal, match=message):
        clips_of(f"tfds:{data}")
    assert "GET" not in capsys.readouterr().err  # The server logs each request.


def test_a_server_that_goes_silent_ends_the_download(ljspeech_archive, publish, monkeypatch):
    monkeypatch.setattr(offline_tfds, "SILENT_SERVER_SECONDS", 0.05)
    monkeypatch.setattr(offline_tfds.downloader, "MAX_RETRIES", 1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        publish("ljspeech", {"train": ljspeech_archive}, silent.getsockname()[1])
        with pytest.raises(Unavailable, match="timed out"):
            clips_of("tfds:ljspeech")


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


def stand_in(name, data_dir, rate, splits, copies=1):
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
        names = [split + "'" * copy for copy in range(copies)]
        writer.add_examples({split: [example | {"id": name, "speech": speech} for name in names]})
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


def test_examples_keep_the_order_that_tfds_gives_them_across_shards(data_dir):
    stand_in("libritts", data_dir, 24000, LIBRITTS, copies=20)
    split = "train_other500[3:]+dev_clean[:11]"
    config = tfds.ReadConfig(try_autocache=False, interleave_cycle_length=1)
    dataset = tfds.builder("libritts", data_dir=data_dir).as_dataset(split, read_config=config)
    expected = [example["id"].decode() for example in dataset.as_numpy_iterator()]
    assert len(expected) == 28
    assert list(clips_of(f"tfds:libritts@{split}")) == expected

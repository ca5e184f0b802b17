import concurrent.futures
import os
import shutil
import tracemalloc

import numpy as np
import pytest

from tests.speech import RATE, sample, write
from vocoder_tpu.audio.mel import MelSpec, log_mel
from vocoder_tpu.base.errors import Refusal
from vocoder_tpu.datasets import store
from vocoder_tpu.datasets.offline_tfds import tfds
from vocoder_tpu.datasets.prepare import DataRequest, corpus_identity, prepare

SPEC = MelSpec()


def prepared(folder, spec=SPEC, f0=False):
    return prepare(DataRequest(str(folder)), spec, f0)


def whole(corpus, clip=0):
    return corpus.read_span(store.Span(clip, 0, corpus.index.frames[clip]))


def test_every_recording_is_found_once_and_nothing_else(tmp_path):
    folder, audio = tmp_path / "My voice (é)", sample(seconds=0.1)
    names = ["a/take.wav", "a/take.WAV", "b/c/take.wav", "b/naïve 声 'x'.wav", "wavs/LJ1.wav"]
    for name in [*names, "._take.wav", ".trash/old.wav"]:
        write(folder / name, audio)
    for name in (".DS_Store", "a/take.txt", "a/take.lab"):
        (folder / name).write_text("words")
    (folder / "metadata.csv").write_text('LJ1|a "stray quote\n')
    (folder / "b/loop").symlink_to(folder)
    (folder / "wavs/same.wav").symlink_to(folder / "wavs/LJ1.wav")
    (folder / "linked").symlink_to(write(tmp_path / "elsewhere/far.wav", audio).parent)
    before = sorted(os.listdir(folder))
    index = prepared(folder).index
    assert (index.names, index.skipped) == (sorted([*names, "linked/far.wav"]), {})
    assert sorted(os.listdir(folder)) == before


def test_a_name_that_is_not_utf8_is_read(tmp_path):
    write(tmp_path / "in/a.wav", sample(seconds=0.1)).rename(
        tmp_path / "in" / os.fsdecode(b"\xe9.wav")
    )
    assert prepared(tmp_path / "in").index.frames == [8]


def test_bad_files_are_skipped_named_and_counted(tmp_path, capsys):
    folder = tmp_path / "in"
    good = write(folder / "good.wav", sample())
    (folder / "cut.wav").write_bytes(good.read_bytes()[:50_000])
    (folder / "empty.flac").touch()
    (folder / "gone.wav").symlink_to("nowhere")
    write(folder / "late nan.wav", np.append(np.zeros(600_000), np.nan))
    write(folder / "blip.wav", np.zeros(9))
    for _ in ("when it is prepared", "and when it is used again"):
        assert prepared(folder).index.names == ["good.wav"]
        told = capsys.readouterr().err
        for name in ("cut.wav", "empty.flac", "gone.wav", "late nan.wav", "blip.wav"):
            assert f"Skipped {name}: " in told
        assert "5 skipped" in told


def test_a_corpus_with_nothing_usable_is_refused(tmp_path, data_dir):
    with pytest.raises(Refusal, match="not a folder"):
        prepared(tmp_path / "in")
    (tmp_path / "in").mkdir()
    with pytest.raises(Refusal, match=r"no audio files.*--data"):
        prepared(tmp_path / "in")
    (tmp_path / "in/a.m4a").write_text("not audio")
    with pytest.raises(Refusal, match=r"no usable audio: a\.m4a .*--data"):
        prepared(tmp_path / "in")
    assert not list(data_dir.glob("vocoder*"))


def test_stale_data_is_never_used(tmp_path):
    folder, audio = tmp_path / "in", sample(seconds=1)
    write(folder / "a.wav", audio)
    first = prepared(folder)
    built_at = (first.folder / store.INDEX_FILE).stat().st_mtime_ns
    assert (prepared(folder).folder / store.INDEX_FILE).stat().st_mtime_ns == built_at

    write(folder / "a.wav", audio / 2)
    np.testing.assert_array_equal(whole(prepared(folder)).audio, audio[: 86 * 256] / 2)
    assert corpus_identity(prepared(folder)) != corpus_identity(first)
    write(folder / "b.wav", audio)
    assert prepared(folder).index.names == ["a.wav", "b.wav"]
    (folder / "a.wav").unlink()
    assert prepared(folder).index.names == ["b.wav"]
    assert prepared(folder, MelSpec(sample_rate=16000, hop_length=200)).index.frames == [80]


def test_a_copy_of_a_corpus_is_the_same_corpus(tmp_path):
    write(tmp_path / "in/a.wav", sample(seconds=1))
    shutil.copytree(tmp_path / "in", tmp_path / "copy", copy_function=shutil.copy)
    assert corpus_identity(prepared(tmp_path / "in")) == corpus_identity(
        prepared(tmp_path / "copy")
    )


def test_jobs_that_start_together_on_a_killed_jobs_remains_get_a_whole_corpus(tmp_path):
    write(tmp_path / "in/a.wav", sample())
    folder = prepared(tmp_path / "in").folder
    (folder / store.INDEX_FILE).unlink()
    for shard in folder.glob("*array_record*"):
        os.truncate(shard, 100)
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        for corpus in pool.map(prepared, [tmp_path / "in"] * 3):
            np.testing.assert_allclose(whole(corpus).mel, log_mel(sample(), SPEC), atol=1e-5)


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("damage", [os.unlink, lambda path: os.truncate(path, 100), flip_a_byte])
@pytest.mark.parametrize("pattern", ["*array_record*", "dataset_info.json", store.INDEX_FILE])
def test_a_damaged_corpus_is_prepared_again(tmp_path, pattern, damage):
    if damage is flip_a_byte and pattern.endswith("json"):
        damage = lambda path: path.write_text("{}")  # noqa: E731
    write(tmp_path / "in/a.wav", sample())
    damage(next(prepared(tmp_path / "in").folder.glob(pattern)))
    np.testing.assert_array_equal(whole(prepared(tmp_path / "in")).audio, sample())


def test_damage_that_leaves_no_trace_is_explained_and_then_repaired(tmp_path):
    write(tmp_path / "in/a.wav", sample())
    shard = next(prepared(tmp_path / "in").folder.glob("*array_record*"))
    before = shard.stat()
    flip_a_byte(shard)
    os.utime(shard, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(Refusal, match=r"damaged.*Run the same command again"):
        whole(prepared(tmp_path / "in"))
    np.testing.assert_array_equal(whole(prepared(tmp_path / "in")).audio, sample())


def test_tfds_itself_reads_the_prepared_dataset(tmp_path, data_dir, monkeypatch):
    monkeypatch.setattr(store, "SHARD_BLOCKS", 4)
    write(tmp_path / "in/a.wav", sample())
    corpus = prepared(tmp_path / "in")
    builder = tfds.builder_from_directory(corpus.folder)
    assert builder.info.splits["train"].num_shards > 2
    audio = np.concatenate([block["audio"] for block in builder.as_data_source("train")])
    length = corpus.index.frames[0] * 256
    np.testing.assert_array_equal(audio[:length], sample()[:length])
    np.testing.assert_array_equal(whole(corpus).audio, sample()[:length])


def test_f0_lines_up_with_the_audio_across_pieces(tmp_path):
    hz = 150 + 50 * np.sin(2 * np.pi * np.arange(14 * RATE) / RATE)
    phase = 2 * np.pi * np.cumsum(hz) / RATE
    write(tmp_path / "in/a.wav", sum(0.2 * np.sin(k * phase) / k for k in range(1, 9)))
    f0 = whole(prepared(tmp_path / "in", f0=True)).f0
    errors = [np.abs(f0 - np.roll(hz[128::256][: len(f0)], lag))[9:-9] for lag in (-2, 0, 2)]
    assert errors[1].max() < 8
    assert errors[1].mean() < min(errors[0].mean(), errors[2].mean()) / 2


def test_memory_does_not_follow_a_recordings_length(tmp_path, monkeypatch):
    monkeypatch.setattr("vocoder_tpu.base.parallel.usable_cores", lambda: 1)

    def peak(minutes):
        write(
            tmp_path / f"{minutes}/a.wav", np.zeros(minutes * 60 * RATE, np.int16), subtype="PCM_16"
        )
        tracemalloc.start()
        prepared(tmp_path / str(minutes))
        traced = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return traced

    assert peak(12) < 1.5 * peak(1)

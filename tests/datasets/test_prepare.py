import concurrent.futures
import importlib
import os
import shutil
import tracemalloc

import numpy as np
import pytest

from tests.speech import RATE, SAMPLE, sample, write
from vocoder_tpu.audio.mel import MelSpec, log_mel
from vocoder_tpu.base.errors import Refusal
from vocoder_tpu.datasets import naming, parts
from vocoder_tpu.datasets.corpus import INDEX_FILE
from vocoder_tpu.datasets.offline_tfds import tfds
from vocoder_tpu.datasets.prepare import DataRequest, prepare
from vocoder_tpu.datasets.spans import Span

SPEC = MelSpec()
MEL_STEP = 2**-11  # Between the values that a mel is stored as.


def prepared(folder, spec=SPEC, f0=False):
    return prepare(DataRequest(str(folder)), spec, f0)


def whole(corpus, clip=0):
    return corpus.read_span(Span(clip, 0, corpus.index.frames[clip]))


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
    built_at = os.stat(first.folder / INDEX_FILE).st_mtime_ns
    assert os.stat(prepared(folder).folder / INDEX_FILE).st_mtime_ns == built_at

    write(folder / "a.wav", audio / 2)
    np.testing.assert_array_equal(whole(prepared(folder)).audio, audio[: 86 * 256] / 2)
    assert prepared(folder).identity != first.identity
    write(folder / "b.wav", audio)
    assert prepared(folder).index.names == ["a.wav", "b.wav"]
    (folder / "a.wav").unlink()
    assert prepared(folder).index.names == ["b.wav"]
    assert prepared(folder, MelSpec(sample_rate=16000, hop_length=200)).index.frames == [80]


def test_a_copy_of_a_corpus_is_the_same_corpus(tmp_path):
    write(tmp_path / "in/a.wav", sample(seconds=1))
    shutil.copytree(tmp_path / "in", tmp_path / "copy", copy_function=shutil.copy)
    assert prepared(tmp_path / "in").identity == prepared(tmp_path / "copy").identity


def test_jobs_that_start_together_on_a_killed_jobs_remains_get_a_whole_corpus(tmp_path):
    write(tmp_path / "in/a.wav", sample())
    folder = prepared(tmp_path / "in").folder
    (folder / INDEX_FILE).unlink()
    for shard in folder.glob("*tfrecord*"):
        os.truncate(shard, 100)
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        for corpus in pool.map(prepared, [tmp_path / "in"] * 3):
            np.testing.assert_allclose(whole(corpus).mel, log_mel(sample(), SPEC), atol=MEL_STEP)


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("damage", [os.unlink, lambda path: os.truncate(path, 100), flip_a_byte])
@pytest.mark.parametrize("pattern", ["*tfrecord*", "dataset_info.json", INDEX_FILE, "part-*"])
def test_a_damaged_corpus_is_prepared_again(tmp_path, pattern, damage):
    if damage is flip_a_byte and pattern.endswith("json"):
        damage = lambda path: path.write_text("{}")  # noqa: E731
    write(tmp_path / "in/a.wav", sample())
    damage(next(prepared(tmp_path / "in").folder.glob(pattern)))
    corpus = prepared(tmp_path / "in")
    np.testing.assert_array_equal(whole(corpus).audio, sample())
    assert corpus.index.names == ["a.wav"]
    assert tfds.builder_from_directory(corpus.folder).info.splits["train"].num_examples == 15


def test_damage_that_leaves_no_trace_is_explained_and_then_repaired(tmp_path):
    write(tmp_path / "in/a.wav", sample())
    shard = next(prepared(tmp_path / "in").folder.glob("*tfrecord*"))
    before = os.stat(shard)
    flip_a_byte(shard)
    os.utime(shard, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(Refusal, match=r"damaged.*Run the same command again"):
        whole(prepared(tmp_path / "in"))
    np.testing.assert_array_equal(whole(prepared(tmp_path / "in")).audio, sample())


def test_a_shard_that_is_away_for_a_moment_costs_nothing(tmp_path):
    write(tmp_path / "in/a.wav", sample())
    corpus = prepared(tmp_path / "in")
    shard = next(corpus.folder.glob("*tfrecord*"))
    os.rename(shard, tmp_path / "away")
    with pytest.raises(Refusal, match="damaged"):
        whole(corpus)
    os.rename(tmp_path / "away", shard)
    np.testing.assert_array_equal(whole(prepared(corpus.folder)).audio, sample())


def test_a_corpus_goes_into_a_bucket_though_the_cache_cannot_be_written(tmp_path, gcs):
    (tmp_path / "cache").write_text("A file, in which even root can make no folder.")
    write(tmp_path / "in/a.wav", sample())
    np.testing.assert_array_equal(whole(prepared(tmp_path / "in")).audio, sample())


def test_tfds_itself_reads_the_prepared_dataset(tmp_path, small_parts):
    importlib.import_module("vocoder_tpu.datasets.quiet_tensorflow")
    for name in "abe":
        write(tmp_path / f"in/{name}.wav", sample()[: 64 * 256] / ord(name) ** (name == "e"))
    for name in "cd":  # A whole part with nothing in it.
        (tmp_path / f"in/{name}.wav").touch()
    corpus = prepared(tmp_path / "in")
    builder = tfds.builder_from_directory(corpus.folder)
    assert builder.info.splits["train"].shard_lengths == [4, 0, 2]
    config = tfds.ReadConfig(interleave_cycle_length=1)
    blocks = list(builder.as_dataset("train", read_config=config).as_numpy_iterator())
    for name in ("audio", "mel"):
        np.testing.assert_array_equal(
            np.concatenate([block[name] * block[f"{name}_scale"] for block in blocks]),
            np.concatenate([getattr(whole(corpus, clip), name) for clip in range(3)]),
        )
    assert [corpus.name_of(clip) for clip in range(3)] == ["a.wav", "b.wav", "e.wav"]


@pytest.mark.parametrize(
    "spec", [SPEC, MelSpec(24000, 1920, 1920, 480), MelSpec(24000, 2048, 1200, 300)]
)
def test_an_hour_takes_under_a_quarter_of_a_gigabyte(spec):
    corpus = prepared(SAMPLE, spec, f0=spec.hop_length == 480)
    hours = corpus.frames.sum() * spec.hop_length / spec.sample_rate / 3600
    assert sum(path.stat().length for path in corpus.folder.iterdir()) / hours < 0.25e9


@pytest.mark.parametrize("gain", [1e-4, 0.7, 30])
def test_audio_at_any_level_keeps_its_errors_90_decibels_under_its_peak(tmp_path, gain):
    audio = (sample() * gain).astype("f")
    write(tmp_path / "in/a.wav", audio)
    stored = whole(prepared(tmp_path / "in"))
    # In each block, so in the pauses too.
    signal, noise = (x[: 14 * 8192].reshape(14, -1) for x in (audio, stored.audio - audio))
    assert (np.abs(noise).max(axis=1) <= 10**-4.5 * np.abs(signal).max(axis=1)).all()
    np.testing.assert_allclose(stored.mel, log_mel(audio, SPEC), atol=MEL_STEP)


def test_every_16_bit_sample_is_kept_exactly(tmp_path):
    samples = np.random.default_rng(0).permutation(np.arange(-(2**15), 2**15, dtype=np.int16))
    write(tmp_path / "in/a.wav", samples, subtype="PCM_16")
    np.testing.assert_array_equal(whole(prepared(tmp_path / "in")).audio * 2**15, samples)


def test_a_failed_preparation_keeps_its_finished_parts(tmp_path, small_parts, monkeypatch, capsys):
    for number in range(1, 7):
        write(tmp_path / f"in/{number}.wav", sample(number, 1))
    move_file, written = parts.move_file, []

    def until_the_disk_is_full(file, destination):
        written.append(destination)
        if len(written) == 3:
            raise OSError(28, "No space left on device")
        move_file(file, destination)

    monkeypatch.setattr(parts, "move_file", until_the_disk_is_full)
    with pytest.raises(OSError, match="No space"):
        prepared(tmp_path / "in")
    corpus = prepared(tmp_path / "in")
    assert written[3:] == written[2:3]
    assert "Keeping the 2 of 3 parts" in capsys.readouterr().err
    for clip in range(6):
        np.testing.assert_array_equal(whole(corpus, clip).audio, sample(clip + 1)[: 86 * 256])


def test_data_in_the_checkout_is_known_by_its_content(tmp_path, monkeypatch):
    # Written once, since a float WAV's header holds the second in which it was made.
    originals = {n: write(tmp_path / f"{n}.wav", sample(n, 1)) for n in (1, 2)}

    def unpacked(machine, number):
        monkeypatch.setattr(naming, "CHECKOUT", f"{tmp_path / machine}/")
        (tmp_path / machine / "voice").mkdir(parents=True, exist_ok=True)
        os.utime(shutil.copy(originals[number], tmp_path / machine / "voice/a.wav"), (0, 0))
        return prepared(tmp_path / machine / "voice").folder

    assert unpacked("first", 1) == unpacked("second", 1) != unpacked("second", 2)


def test_a_prepared_corpus_can_be_given_as_the_data(tmp_path):
    write(tmp_path / "in/a.wav", sample())
    first = prepared(tmp_path / "in", f0=True)
    shutil.rmtree(tmp_path / "in")
    for name in (first.folder, first.folder.parent):
        corpus = prepared(name)
        assert corpus.identity == first.identity
        np.testing.assert_array_equal(whole(corpus).audio, sample())
        assert whole(corpus).f0 is None
    with pytest.raises(Refusal, match=r"hop_length=256.*this model takes.*hop_length=200"):
        prepared(first.folder, MelSpec(hop_length=200))
    with pytest.raises(Refusal, match="must be the only --data"):
        prepare(DataRequest(str(first.folder), peak=0.9), SPEC, f0=False)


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

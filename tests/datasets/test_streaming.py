import contextlib
import os
import time
from pathlib import Path

import numpy as np
import pytest

from tests.datasets.simulated_corpus import FOLDER, finish, simulate_shards
from tests.speech import SAMPLE
from vocoder_tpu.audio.mel import MelSpec
from vocoder_tpu.base.errors import Unavailable
from vocoder_tpu.datasets import stretches
from vocoder_tpu.datasets.batch import Augmentation, SliceShape
from vocoder_tpu.datasets.holdout import split_corpus
from vocoder_tpu.datasets.prepare import DataRequest, prepare
from vocoder_tpu.datasets.slices import Slices


def prepared(data=SAMPLE):
    return prepare(DataRequest(str(data)), MelSpec(), f0=False)


def slices_of(corpus, batch_size=4, shape=None, **options):
    shape = shape or SliceShape(32, 13)
    return Slices(corpus, split_corpus(corpus)[0], shape, batch_size, 0, **options)


def reads(gcs):
    return sum("tfrecord" in each and "alt=media" in each for each in gcs.requests)


def bytes_held_open(folder):
    """By this process, which counts files that have no name."""
    size = 0
    for link in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            size += link.stat().st_size * os.readlink(link).startswith(str(folder))
    return size


@pytest.fixture
def large(monkeypatch, small_parts):
    """Makes the sample a corpus of many more stretches than lanes."""
    for name, value in {"STRETCH_FRAMES": 100, "LANES": 8, "DRAWS": 16}.items():
        monkeypatch.setattr(stretches, name, value)


@pytest.mark.parametrize("lanes", [8, 512], ids=["large", "small"])
@pytest.mark.parametrize(
    "options",
    [{}, {"shape": SliceShape(5, 31)}, {"augmentation": Augmentation(max_speed=2)}],
    ids=["hifigan", "wavegru", "augmented"],
)
def test_hosts_on_a_bucket_get_the_batches_that_one_gets_from_a_disk(
    gcs, large, data_dir, monkeypatch, lanes, options
):
    monkeypatch.setattr(stretches, "LANES", lanes)
    corpus = prepared()
    hosts = {rows: slices_of(corpus, **options) for rows in (range(1), range(1, 4))}
    monkeypatch.setenv("TFDS_DATA_DIR", str(data_dir))
    alone = slices_of(prepared(), **options)
    for step in range(1000, 1500, 50 if "augmentation" in options else 11):
        whole = alone.batch(step, range(4))
        for rows, host in hosts.items():
            for ours, expected in zip(host.batch(step, rows)[:2], whole):
                np.testing.assert_array_equal(ours, expected[rows])


def test_a_corpus_of_ten_times_the_allowance_stays_within_it(gcs, large, tmp_path, monkeypatch):
    corpus = prepared()
    size = corpus.first_blocks[-1] * corpus.form.record_bytes

    def requests_and_disk(allowance):
        monkeypatch.setenv("VOCODER_TPU_DATA_CACHE_GB", f"{allowance / 1e9:f}")
        slices, before = slices_of(corpus), bytes_held_open(tmp_path / "cache")
        gcs.requests.clear()
        for step in range(800):  # Four epochs.
            slices.batch(step, range(4))
        return slices, reads(gcs), bytes_held_open(tmp_path / "cache") - before

    _, requests, disk = kept_alive = requests_and_disk(size / 10)
    assert size / 20 < disk <= size / 10
    assert requests < 1.3 * 800 * 4 / stretches.DRAWS
    assert not [p for p in (tmp_path / "cache").rglob("*") if p.stat().st_size > 5000]
    # With room for all of it, nothing is fetched twice.
    assert requests_and_disk(size * 10)[1] < kept_alive[1] / 2


def test_a_damaged_shard_in_a_bucket_is_explained_and_alone_made_again(gcs, large, capsys):
    expected = slices_of(prepared(), 64).batch(0, range(64)).audio
    name = next(name for name in gcs.objects if "tfrecord-00002" in name)
    content, generation = gcs.objects[name]
    gcs.objects[name] = content[::-1], generation
    with pytest.raises(Unavailable, match=r"damaged.*Run the same command again"):
        slices_of(prepared(), 64).batch(0, range(64))
    np.testing.assert_array_equal(slices_of(prepared(), 64).batch(0, range(64)).audio, expected)
    assert "Keeping the 5 of 6 parts" in capsys.readouterr().err


@pytest.mark.slow
def test_ten_thousand_hours_start_within_a_minute_and_take_few_requests(gcs, monkeypatch):
    """By the count of requests and by CPU time, which a busy machine does not change."""
    monkeypatch.setenv("VOCODER_TPU_DATA_CACHE_GB", "0")
    finish(simulate_shards(gcs, 10_000))
    gcs.requests.clear()
    began = time.process_time()
    slices, rows = slices_of(prepared(FOLDER), 32), range(4)  # One host of eight.
    assert slices.batch(2_000_000, rows).audio.shape == (4, 8192)
    assert time.process_time() - began + 0.05 * len(gcs.requests) < 45
    for step in range(2_000_001, 2_000_200):
        slices.batch(step, rows)
    gcs.requests.clear()
    for step in range(2_000_200, 2_001_224):
        slices.batch(step, rows)
    assert 1024 * 4 / len(gcs.requests) > 55

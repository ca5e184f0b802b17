"""Corpora that release 0.1.0 prepared, with their recordings. Never regenerate them.

A corpus's name follows from its folder's path and its files' times, which no archive can restore.
So it was written, and is opened here, as a `Portable` folder.
"""

import dataclasses
import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

from vocoder_tpu.audio.files import read_audio
from vocoder_tpu.audio.mel import MelSpec, log_mel
from vocoder_tpu.datasets import stretches
from vocoder_tpu.datasets.batch import SliceShape
from vocoder_tpu.datasets.folder import AudioFolder
from vocoder_tpu.datasets.holdout import split_corpus
from vocoder_tpu.datasets.prepare import DataRequest, prepare
from vocoder_tpu.datasets.slices import Slices
from vocoder_tpu.datasets.spans import Span

SPEC = MelSpec(8000, 128, 128, 40, 12, 0.0, 4000.0)


class Portable(AudioFolder):
    def __init__(self, folder):
        super().__init__(folder)
        self.label = f"/speech/{Path(folder).name}"

    def stamp(self):
        return [(name, stamp.split()[0]) for name, stamp in super().stamp()]


@pytest.fixture
def released(tmp_path, monkeypatch):
    monkeypatch.setattr("vocoder_tpu.datasets.file_list.AudioFolder", Portable)
    with tarfile.open(Path(__file__).with_name("version_1.tar.gz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return json.loads((tmp_path / "expected.json").read_text())


def opened_whole(folder):
    corpus = prepare(DataRequest(str(folder)), SPEC, f0=False)
    for clip, name in enumerate(corpus.index.names):
        stored = corpus.read_span(Span(clip, 0, corpus.index.frames[clip]))
        audio = read_audio(folder / name, SPEC.sample_rate)
        assert audio.std() > 0.01
        step = 0 if corpus.form.exact else 2**-15
        np.testing.assert_allclose(stored.audio, audio[: len(audio) // 40 * 40], 0, step)
        np.testing.assert_allclose(stored.mel, log_mel(audio, SPEC), atol=1e-4 + 8 * step)
    return corpus


def sides_of(corpus):
    return [[list(dataclasses.astuple(span)) for span in side] for side in split_corpus(corpus)]


def test_an_ordinary_corpus_is_found_under_its_name_and_split_as_before(released, tmp_path, capsys):
    expected = released["ordinary"]
    for audits in (1, 0):
        corpus, told = opened_whole(tmp_path / "ordinary"), capsys.readouterr().err
        assert (told.count("Checking"), told.count("Preparing")) == (audits, 0)
    assert corpus.folder.parent.name == expected["folder"]
    assert corpus.identity == expected["identity"]
    assert sides_of(corpus) == [expected["train"], expected["held_out"]]


@pytest.mark.parametrize("name", ["cancelled", "chained", "skipped"])
def test_a_corpus_that_lost_audio_is_prepared_again(released, tmp_path, capsys, name):
    assert len(opened_whole(tmp_path / name).index.names) == 2
    assert "It lost or misread audio of b." in capsys.readouterr().err


def test_an_earlier_run_gets_its_batches_even_if_its_corpus_is_gone(
    released, tmp_path, monkeypatch
):
    # So that this corpus counts as a large one, which a new run draws from in another order.
    monkeypatch.setattr(stretches, "STRETCH_FRAMES", 16)
    monkeypatch.setattr(stretches, "LANES", 2)
    new_run, identity = DataRequest(str(tmp_path / "ordinary")), released["ordinary"]["identity"]

    def opened(request):
        corpus = prepare(request, SPEC, f0=False)
        slices = Slices(corpus, split_corpus(corpus)[0], SliceShape(8, 2), 16, seed=3)
        return corpus.identity, slices.batch(5, range(16))

    before = opened(new_run.continuing(identity))[1]
    shutil.rmtree(tmp_path / "tfds")
    new_identity, new = opened(new_run)
    assert new_identity != identity and not np.allclose(new.audio, before.audio, atol=1e-3)
    found, after = opened(new_run.continuing(identity))
    assert found == identity
    np.testing.assert_array_equal(after.audio, before.audio)
    np.testing.assert_allclose(after.mel, before.mel, atol=1e-5)  # Another CPU made those.


def test_a_corpus_in_a_bucket_is_copied_and_used(released, tmp_path, gcs, capsys):
    for path in (tmp_path / "tfds").glob("*/*/*"):
        gcs.put(str(path.relative_to(tmp_path)), path.read_bytes())
    assert opened_whole(tmp_path / "ordinary").identity == released["ordinary"]["identity"]
    assert "Preparing" not in capsys.readouterr().err


@pytest.mark.parametrize("name", ["cancelled", "chained", "skipped"])
def test_an_earlier_run_keeps_a_corpus_that_lost_audio_and_is_told(
    released, tmp_path, capsys, name
):
    expected = released[name]
    corpus = prepare(
        DataRequest(str(tmp_path / name)).continuing(expected["identity"]), SPEC, False
    )
    assert (corpus.folder.parent.name, corpus.identity) == (
        expected["folder"],
        expected["identity"],
    )
    assert sides_of(corpus) == [expected["train"], expected["held_out"]]
    assert "It lost or misread audio of b." in capsys.readouterr().err


def test_copies_of_held_out_audio_are_left_to_an_earlier_run_only(released, tmp_path, monkeypatch):
    for module in ("audit", "holdout"):
        monkeypatch.setattr(f"vocoder_tpu.datasets.{module}.find_copies", lambda *_: {0: 0})
    expected, request = released["ordinary"], DataRequest(str(tmp_path / "ordinary"))
    for _ in ("before a new run", "and after it"):
        resumed = prepare(request.continuing(expected["identity"]), SPEC, f0=False)
        assert sides_of(resumed) == [expected["train"], expected["held_out"]]
        train, (held_out,) = split_corpus(prepare(request, SPEC, f0=False))
        assert train[0].stop < held_out.start


def test_an_earlier_run_goes_on_without_the_files_that_it_ignored(released, tmp_path, capsys):
    folder, expected = tmp_path / "ordinary", released["ordinary"]
    shutil.copy(next(folder.glob("a.*")), folder / "more.mka")
    request = DataRequest(str(folder))
    corpus = prepare(request.continuing(expected["identity"]), SPEC, f0=False)
    assert (corpus.folder.parent.name, corpus.identity) == (
        expected["folder"],
        expected["identity"],
    )
    assert "began without more.mka" in capsys.readouterr().err
    assert "more.mka" in prepare(request, SPEC, f0=False).index.names

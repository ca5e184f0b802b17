"""`evaluate --held_out` never passes off clips that a run was trained on."""

import numpy as np
import pytest

from tests.speech import sample, write
from vocoder_tpu.audio.mel import MelSpec, log_mel
from vocoder_tpu.base.errors import Refusal
from vocoder_tpu.datasets.holdout import split_corpus
from vocoder_tpu.datasets.prepare import prepare
from vocoder_tpu.datasets.request import DataRequest
from vocoder_tpu.evaluation.clips import evaluation_clips
from vocoder_tpu.evaluation.held_out import overlap
from vocoder_tpu.formats.workdir import RunRecord, write_record
from vocoder_tpu.models.hifigan import HifiGan
from vocoder_tpu.storage.files import absolute


@pytest.fixture(autouse=True)
def voices(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    for number, name in enumerate(["anna/1", "anna/2", "anna/3", "ben/1"], 1):
        write(tmp_path / f"{name}.wav", sample(number, 1.5))


def record_run(request):
    corpus = prepare(request, MelSpec(), f0=False)
    launch = {"config": {"data": request.data}}
    write_record(absolute("run"), RunRecord({"corpus": corpus.identity}, [launch]))
    return corpus


def held_out(data):
    request = DataRequest(data, mels="none")
    return list(evaluation_clips(request, HifiGan(), True, ["run/checkpoints/best"]))


@pytest.mark.parametrize(
    ("trained", "way_out"),
    [
        (DataRequest("anna", valid="ben"), "its --valid set"),
        (DataRequest("anna", valid="anna/1.wav"), "its --valid set"),
        (DataRequest(("anna", "ben")), "own --data"),
        (DataRequest("."), "own --data"),
    ],
)
def test_a_run_that_held_other_clips_out_is_refused(trained, way_out):
    record_run(trained)
    with pytest.raises(Refusal, match=f"may have learned these.*{way_out}"):
        held_out("anna")


def test_a_run_on_given_mels_is_scored_on_its_own_clips(tmp_path):
    for number in (1, 2, 3):
        np.save(tmp_path / f"anna/{number}.npy", log_mel(sample(number, 1.5), MelSpec()))
    corpus = record_run(DataRequest("anna"))
    (span,) = split_corpus(corpus)[1]
    for data in ("anna", str(corpus.folder)):
        (clip,) = held_out(data)
        assert (clip.name, clip.mel) == (corpus.name_of(span.clip), None)
        np.testing.assert_array_equal(clip.audio, corpus.read_span(span).audio)


def test_a_run_on_other_recordings_is_scored(capsys):
    record_run(DataRequest("ben"))
    assert len(held_out("anna")) == 1
    assert "was trained on ben" in capsys.readouterr().err


def test_a_split_overlaps_its_own_dataset_alone():
    assert overlap(["tfds:libritts@dev_clean"], ["tfds:libritts"])
    assert not overlap(["tfds:libritts", "ann"], ["tfds:ljspeech", "anna"])

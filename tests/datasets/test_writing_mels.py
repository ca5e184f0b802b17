import numpy as np
import pytest

import vocoder_tpu
from tests.jobs import command, refusal
from tests.small_models import HIFIGAN, MEL, random_params
from tests.speech import RATE, sample, write
from vocoder_tpu.datasets.prepare import DataRequest, prepare
from vocoder_tpu.datasets.spans import Span
from vocoder_tpu.formats.model_folder import write_model_folder


@pytest.fixture
def mels(tmp_path):
    write_model_folder(tmp_path / "model", HIFIGAN, random_params(HIFIGAN))
    return "mels", f"--model={tmp_path / 'model'}", f"--output={tmp_path / 'out'}"


def test_each_recording_gets_the_models_own_mel_and_none_is_overwritten(tmp_path, mels, capsys):
    names = {
        "a/take.wav": "a/take.npy",
        "b/take.WAV": "b/take.npy",
        "b/take.wav": "b/take-2.npy",
        "b/long.wav": "long.npy",
        "x" * 252 + ".au": "x" * 251 + ".npy",
    }
    clips = {name: sample(n, None if "long" in name else 1) for n, name in enumerate(names, 1)}
    for name, audio in clips.items():
        write(tmp_path / "in" / name, audio)
    (tmp_path / "in/empty.wav").touch()
    (tmp_path / "list.txt").write_text("in/b/long.wav|Given twice.")
    assert command(*mels, tmp_path / "in", tmp_path / "list.txt") == 0
    assert "empty.wav (it is empty).\nWrote 5 mel(s)" in capsys.readouterr().err
    vocoder = vocoder_tpu.load(tmp_path / "model")
    for name, output in names.items():
        written = np.load(tmp_path / "out" / output)
        np.testing.assert_allclose(written, vocoder.mel(clips[name], RATE), atol=1e-5, strict=True)
    assert "No input is usable" in refusal(capsys, *mels, tmp_path / "in/empty.wav")


def test_they_are_what_training_makes_and_pair_with_their_recordings(tmp_path, mels):
    for number, name in enumerate(["a/1.wav", "b/1.wav", "b/2.wav"], 1):
        write(tmp_path / "in" / name, sample(number, 1) / 4)
    assert command(*mels, "--peak=0.95", tmp_path / "in") == 0
    for given in (None, str(tmp_path / "out")):
        corpus = prepare(DataRequest(str(tmp_path / "in"), given, peak=0.95), MEL, f0=False)
        stored = corpus.read_span(Span(1, 0, corpus.frames[1])).mel
        np.testing.assert_allclose(stored, np.load(tmp_path / "out/b/1.npy"), atol=3e-4)


@pytest.mark.parametrize("inputs", [["in"], ["in/anna", "valid.txt"]])
def test_they_pair_with_speakers_who_share_stems_however_those_are_given(tmp_path, mels, inputs):
    for number, name in enumerate(["anna", "ben"], 1):
        write(tmp_path / f"in/{name}/001.wav", sample(number, 1))
    (tmp_path / "valid.txt").write_text("in/ben/001.wav")
    assert command(*mels, *(tmp_path / name for name in inputs)) == 0
    data, valid, given = (str(tmp_path / name) for name in ("in/anna", "valid.txt", "out"))
    corpus = prepare(DataRequest(data, given, valid=valid), MEL, f0=False)
    for clip, name in enumerate(["anna", "ben"]):
        stored = corpus.read_span(Span(clip, 0, corpus.frames[clip])).mel
        np.testing.assert_allclose(stored, np.load(tmp_path / f"out/{name}/001.npy"), atol=3e-4)

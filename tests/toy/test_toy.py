"""A new vocoder costs one model file and one config."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import soundfile

import vocoder_tpu
from tests.jobs import Job, assert_same_run, command, logged
from tests.speech import RATE, sample, write
from tests.toy.model import SineBank

TRAIN = ("train", f"--config={Path(__file__).with_name('config.py')}")


@pytest.fixture(scope="module")
def workdir(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("toy")
    assert command(*TRAIN, f"--workdir={workdir}") == 0
    return workdir


def test_it_trains_and_resumes(workdir, tmp_path):
    lines = logged(workdir)
    assert lines[-1]["eval/loss"] < lines[1]["eval/loss"] and "loss/critics" in lines[-1]
    for steps in (10, 20):
        assert command(*TRAIN, f"--workdir={tmp_path}", f"--config.num_steps={steps}") == 0
    assert_same_run(tmp_path, workdir)


def test_it_loads_streams_and_is_evaluated(workdir, tmp_path):
    vocoder = vocoder_tpu.load(workdir)
    assert type(vocoder.model) is SineBank
    mel = vocoder.mel(sample(seconds=1), RATE)
    audio = vocoder(mel)
    assert audio.shape == (len(mel) * 256,) and audio.std() > 1e-4
    streamed = np.concatenate(list(vocoder.stream(np.array_split(mel, 7))))
    np.testing.assert_allclose(streamed, audio, atol=1e-6)

    write(tmp_path / "in/a.wav", sample(seconds=1))
    flags = (f"--model={workdir}", f"--data={tmp_path}/in", f"--output={tmp_path}")
    assert command("evaluate", *flags) == 0
    assert json.loads((tmp_path / "report.json").read_text())["mean"]["mel_l1"] > 0


@pytest.mark.slow
def test_another_process_finds_it_through_an_entry_point(workdir, tmp_path):
    package = tmp_path / "toy-1.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Name: toy\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[vocoder_tpu.models]\nsine_bank = tests.toy.model\n")
    path = {"PYTHONPATH": os.pathsep.join(map(str, [tmp_path, Path(__file__).parents[2]]))}
    clip = write(tmp_path / "a.wav", sample(seconds=1))
    Job(
        "synthesize", f"--model={workdir}", f"--output={tmp_path}/out", clip, environment=path
    ).succeed()
    assert soundfile.info(tmp_path / "out/a.wav").frames == RATE // 256 * 256

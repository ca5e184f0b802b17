"""What an earlier release stored still opens, and trains on as it did there.

Never regenerate these files; add others for a new version. `version_1_losses.json` holds what
commit 3f40826 logged on one device, with this suite's XLA flags: for each `tiny` run from step 0,
and for five more steps of each workdir in `version_1.tar.gz`.
"""

import hashlib
import json
from dataclasses import replace
from pathlib import Path

import jax
import jaxlib
import numpy as np
import pytest
from llvmlite import binding

import vocoder_tpu
from tests.jobs import command, logged, refusal, saved_steps
from tests.small_models import random_mel
from vocoder_tpu.cli.flags import parse
from vocoder_tpu.cli.plan import make_plan
from vocoder_tpu.datasets.prepare import DataRequest

NAMES = ["hifigan", "hift", "wavegru"]
RECORDED = json.loads(Path(__file__).with_name("version_1_losses.json").read_text())


@pytest.fixture
def one_device(monkeypatch):
    devices = jax.devices()[:1]
    monkeypatch.setattr(jax, "devices", lambda: devices)


def assert_recorded_losses(workdir, expected):
    """Another CPU or XLA rounds otherwise, and twenty steps of Adam grow that to about 1e-3."""
    features = hashlib.sha256(binding.get_host_cpu_features().flatten().encode()).hexdigest()[:16]
    same_rounding = [jaxlib.__version__, features] == [RECORDED["jaxlib"], RECORDED["cpu_features"]]
    lines = logged(workdir)
    assert [line["step"] for line in lines] == [line["step"] for line in expected]
    for line, recorded in zip(lines, expected):
        tolerance = 1e-5 if same_rounding or line is lines[0] else 1e-2
        for name, loss in recorded.items():
            # At step 20, 3f40826's own held-out loss moves by 5e-5 with the number of devices.
            most = 10 * tolerance if name == "eval/loss" else tolerance
            assert line[name] == pytest.approx(loss, rel=most, abs=most), (line["step"], name)


@pytest.mark.parametrize("name", NAMES)
def test_version_1_workdirs_and_model_folders_give_the_same_audio(name, stored):
    controls = {"temperature": 0} if name == "wavegru" else {}
    for model in (stored / name / "workdir", stored / name / "model"):
        audio = vocoder_tpu.load(model)(random_mel(2, bands=80), **controls)
        np.testing.assert_allclose(audio, np.load(stored / name / "audio.npy"), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_a_tiny_run_has_version_1s_losses(name, tmp_path, one_device, monkeypatch):
    monkeypatch.setattr(DataRequest, "continuing", lambda self, _: replace(self, version=1))
    train = ("train", f"--config={name}:tiny", "--config.log_every=1")
    assert command(*train, f"--workdir={tmp_path}") == 0
    assert_recorded_losses(tmp_path, RECORDED["from_step_0"][name])


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_a_version_1_run_resumes_with_its_losses(name, stored, one_device, capsys):
    workdir = stored / name / "workdir"
    more = ("--config.log_every=1", "--config.num_steps=25", "--config.keep_checkpoints=1")
    train = ("train", f"--config={name}:tiny", "--data=data", f"--workdir={workdir}")
    assert command(*train, *more) == 0
    assert_recorded_losses(workdir, RECORDED["resumed"][name])
    # The config, the mel and the critics have gained fields since, and those are no changes.
    changes = [line for line in capsys.readouterr().err.splitlines() if "has changed" in line]
    assert len(changes) == len(more), changes
    # Its best was chosen by a loss, so no score displaces it.
    assert saved_steps(workdir) == [20, 25]


@pytest.mark.parametrize("name", NAMES)
def test_a_version_1_record_gives_the_task_that_the_run_had(name, stored):
    def task(config):
        return make_plan(parse(["train", f"--config={config}"]), None).task

    assert task(stored / name / "workdir/run.json") == task(f"{name}:tiny")


@pytest.mark.slow
def test_a_version_1_run_whose_config_has_changed_resumes_by_its_record(stored, one_device, capsys):
    workdir = stored / "hifigan/workdir"
    train = ("train", f"--workdir={workdir}", "--config.log_every=1", "--config.num_steps=25")
    way_out = f"--config={workdir}/run.json"
    assert way_out in refusal(capsys, *train, "--config=hifigan:demo")
    assert command(*train, way_out) == 0
    assert_recorded_losses(workdir, RECORDED["resumed"]["hifigan"])

"""`check` passes a sound job, and fails one whose devices or storage are made to err."""

import shutil
import types

import jax
import pytest

from tests.jobs import command, start_hosts
from tests.tiny import sharded_task
from vocoder_tpu.cli.config import load_config
from vocoder_tpu.cli.recipe import build_task
from vocoder_tpu.formats import checkpoints
from vocoder_tpu.training import mesh as meshes
from vocoder_tpu.training.check import numbers, speed
from vocoder_tpu.training.check.storage import RoundTrip
from vocoder_tpu.training.check.verdict import forecast, phases_of

CHECK = ("check", "--config=wavegru:tiny")


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    def run(*flags):
        code = command(*CHECK, f"--workdir={tmp_path / 'run'}", *flags)
        shown = capsys.readouterr().out
        assert ("Verdict  passed" in shown) == (code == 0)
        return code, [line.split()[0] for line in shown.splitlines() if "MISMATCH" in line], shown

    monkeypatch.setattr(speed, "SECONDS", 0.01)
    return run


def on_the_devices(monkeypatch, fault):
    """Changes what networks give on a mesh of several devices, and so not on the reference CPU."""

    def faulty(mesh):
        parallel = sound(mesh)
        return lambda function: parallel(fault(function) if mesh.size > 1 else function)

    sound = meshes.data_parallel_over
    monkeypatch.setattr(meshes, "data_parallel_over", faulty)


@pytest.mark.slow
def test_a_sound_job_passes_in_bfloat16_and_its_workdir_is_untouched(check, stored, tmp_path):
    def contents():
        return {path: path.is_file() and path.read_bytes() for path in workdir.rglob("*")}

    workdir = shutil.copytree(stored / "wavegru/workdir", tmp_path / "run")
    before = contents()
    code, _, shown = check("--config.dtype=bfloat16")
    assert code == 0 and contents() == before
    (gradient,) = [line.split()[1] for line in shown.splitlines() if "gradient/model" in line]
    assert 0.1 < float(gradient.removesuffix("%")) < 10
    labels = {line.split()[0] for line in shown.splitlines()}
    assert {"Step", "Memory", "Input", "Storage", "Limit", "Hours"} < labels


@pytest.mark.slow
def test_a_wrong_gradient_fails_though_its_loss_and_norm_are_right(check, monkeypatch):
    def negated(function):
        return lambda *inputs: 2 * jax.lax.stop_gradient(out := function(*inputs)) - out

    on_the_devices(monkeypatch, negated)
    assert check("--config.dtype=bfloat16")[:2] == (4, ["gradient/model"])


@pytest.mark.slow
def test_a_wrong_loss_and_storage_that_changes_bytes_fail(check, monkeypatch):
    def read_changed(folder, placement):
        tree = read_item(folder, placement)
        return jax.tree.map(lambda x: x * 1.001, tree) if folder.name == "model" else tree

    read_item = checkpoints.read_item
    monkeypatch.setattr(checkpoints, "read_item", read_changed)
    on_the_devices(monkeypatch, lambda function: lambda *inputs: function(*inputs) + 0.1)
    assert check()[:2] == (4, ["loss/cross_entropy", "Storage"])


@pytest.mark.slow
def test_two_hosts_check_together(tmp_path):
    flags = (f"--workdir={tmp_path}", "--config.parameter_shards=2")
    first, second = (job.succeed().output for job in start_hosts(*CHECK, *flags, devices=2))
    assert "2 host(s)" in first and "Verdict  passed" in first and "Verdict" not in second
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("method", ["adamw", "muon"])
def test_every_parameter_has_its_gradient_compared(method):
    task = build_task(load_config("wavegru:tiny", {"optimizer.method": method}), "float32")
    params = sharded_task("wavegru").state_shapes["model"]
    moments = numbers.first_moments(
        {"model_optimizer": jax.eval_shape(task.optimizer.init, params)}
    )
    assert sum(x.size for x in moments["model"]) == sum(x.size for x in jax.tree.leaves(params))


def test_a_nan_is_a_mismatch():
    assert not numbers.Comparison("loss", float("nan"), 1).agrees


def test_each_phase_counts_for_its_own_steps():
    task = build_task(load_config("hifigan:tiny"), "float32")
    for steps, expected in [(10**9, [range(10), range(10, 10**9)]), (7, [range(7)])]:
        assert [*phases_of(types.SimpleNamespace(task=task, num_steps=steps)).values()] == expected


@pytest.mark.parametrize(
    ("every", "input_seconds", "seconds", "limit"),
    [(0, 0.01, 3005, "the devices"), (0, 0.04, 4006.67, "input"), (200, 0.01, 5000, "saving")],
)
def test_the_forecast_names_what_the_devices_wait_for(every, input_seconds, seconds, limit):
    plan = types.SimpleNamespace(num_steps=100_000, checkpoint_every=every, checkpoint_minutes=10)
    trip = RoundTrip(bytes=1, stall_seconds=1, save_seconds=10, restore_seconds=1, whole=True)
    total, cause = forecast(plan, [(50_000, 0.02), (50_000, 0.04)], input_seconds, trip)
    assert total == pytest.approx(seconds, abs=0.01)
    assert cause == limit or f"waiting for {limit}" in cause.replace("the ", "")

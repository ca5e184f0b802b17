"""Two real processes on loopback."""

import shutil
import signal

import jax
import numpy as np
import pytest

from tests.jobs import Job, command, last_logged_step, logged, saved_steps, start_hosts
from tests.speech import sample, write
from vocoder_tpu.training import hosts

TRAIN = ("train", "--config=wavegru:tiny", "--config.log_every=1", "--config.parameter_shards=2")


def assert_same_losses(workdir, reference):
    ours, expected = logged(workdir), logged(reference)
    assert [line["step"] for line in ours] == [*range(1, 21)]
    for name in ("loss/cross_entropy", "grad_norm/model", "sparsity"):
        np.testing.assert_allclose(
            *([line[name] for line in run] for run in (ours, expected)), 1e-3
        )
    assert ours[-1]["eval/loss"] == pytest.approx(expected[-1]["eval/loss"], 1e-4)


@pytest.mark.slow
def test_two_hosts_train_as_one_does_and_checkpoints_move_between_them(tmp_path):
    one, two, alone = (tmp_path / name for name in ("one", "two", "alone"))
    assert command(*TRAIN, f"--workdir={one}") == 0
    # They start together on a corpus that is not prepared yet.
    unprepared = {"TFDS_DATA_DIR": str(tmp_path / "tfds")}
    for job in start_hosts(*TRAIN, f"--workdir={two}", environment=unprepared):
        job.succeed()
    assert_same_losses(two, one)
    assert len(list(two.glob("events.*"))) == 1

    shutil.rmtree(two / "checkpoints/20")
    shutil.copytree(two, alone)
    assert command(*TRAIN, f"--workdir={two}") == 0
    assert_same_losses(two, one)
    job = Job(*TRAIN, f"--workdir={alone}", "--config.parameter_shards=1").succeed()
    assert "Resuming at step 10" in job.output
    assert_same_losses(alone, one)

    # From one host's checkpoint, until a signal to the second host alone.
    jobs = start_hosts(*TRAIN, f"--workdir={one}", "--config.num_steps=9999")
    jobs[0].wait_until(lambda: last_logged_step(one) > 22)
    jobs[1].process.send_signal(signal.SIGTERM)
    for job in jobs:
        assert job.finish(seconds=60) == 0, job.output
    assert all(f"Stopped and saved at step {saved_steps(one)[-1]}." in job.output for job in jobs)
    assert "Resuming at step 20" in jobs[1].output


@pytest.mark.slow
def test_when_a_host_dies_the_other_exits(tmp_path):
    survivor, victim = start_hosts(*TRAIN, f"--workdir={tmp_path}", "--config.num_steps=9999")
    survivor.wait_until(lambda: last_logged_step(tmp_path) > 2)
    victim.process.kill()
    assert survivor.finish(seconds=120) not in (0, 2, 3)


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--config.seed=1", "disagree on seed: 0 vs 1"),
        ("--data={tmp}/other", "disagree on corpus"),
        ("--workdir={tmp}/elsewhere", "Hosts [1] do not see the workdir"),
        ("--data={tmp}/missing", "is not a folder"),
    ],
)
@pytest.mark.slow
def test_hosts_that_differ_are_all_refused(tmp_path, flag, message):
    write(tmp_path / "other/a.wav", sample(seconds=1))
    own = [(), (flag.format(tmp=tmp_path),)]
    for job in start_hosts(*TRAIN, f"--workdir={tmp_path}/run", each=own):
        assert (job.finish(), message in job.output) == (2, True), job.output
    assert not (tmp_path / "run/run.json").exists()


@pytest.mark.parametrize(("device", "joins"), [("1AE0:0063", True), ("1AE0:0042", False)])
def test_only_a_tpu_vm_looks_for_its_peers(tmp_path, monkeypatch, device, joins):
    (tmp_path / "card").mkdir()
    (tmp_path / "card/uevent").write_text(f"PCI_ID={device}\n")
    calls = []
    monkeypatch.setattr(hosts, "PCI_DEVICES", tmp_path)
    monkeypatch.setenv("JAX_PLATFORMS", "")
    monkeypatch.setattr(jax.distributed, "initialize", lambda **options: calls.append(options))
    hosts.join(None)
    assert ["coordinator_address" in options for options in calls] == [False] * joins

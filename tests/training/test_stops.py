"""Real processes, stopped and resumed."""

import os
import random
import resource
import signal
import time

import jax
import numpy as np
import pytest
from etils import epath

from tests.jobs import Job, assert_same_run, command, last_logged_step, logged, saved_steps
from vocoder_tpu.formats.checkpoints import read_latest

pytestmark = pytest.mark.slow
TRAIN = ("train", "--config=hifigan:tiny", "--config.num_steps=150", "--config.eval_every=150")
TRAIN += ("--config.critic_start_step=0",)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("unbroken")
    output = Job(*TRAIN, f"--workdir={workdir}").succeed().output
    assert f"Listen to held-out speech in {workdir}/samples" in output
    assert not any(noise in output.lower() for noise in ("tensorflow", "warning", "e0000", "i0000"))
    return workdir


def test_a_stopped_run_ends_bit_for_bit_where_an_unbroken_one_does(unbroken, tmp_path):
    train = (*TRAIN, f"--workdir={tmp_path}")
    for number in (signal.SIGTERM, signal.SIGKILL, signal.SIGINT):
        goal = last_logged_step(tmp_path) + 15
        job = Job(*train)
        job.wait_until(lambda goal=goal: last_logged_step(tmp_path) >= goal)
        time.sleep(random.Random(number).uniform(0, 0.1))
        job.process.send_signal(number)
        if job.finish(seconds=30) != -signal.SIGKILL:
            assert job.process.returncode == 0, job.output
            assert f"Stopped and saved at step {saved_steps(tmp_path)[-1]}." in job.output
            assert saved_steps(tmp_path)[-1] >= last_logged_step(tmp_path)

    job = Job(*train)
    job.wait_until(lambda: "Resuming" in job.output)
    job.process.send_signal(signal.SIGSTOP)
    second = Job(*train)
    second.finish()
    job.process.send_signal(signal.SIGCONT)
    assert (second.process.returncode, "Another job is training" in second.output) == (2, True)
    job.succeed()
    assert_same_run(tmp_path, unbroken)


def test_a_save_that_cannot_be_written_fails_clearly_and_loses_nothing(unbroken, tmp_path):
    train = (*TRAIN, f"--workdir={tmp_path}", "--config.keep_checkpoints=1")
    train += ("--config.log_every=150",)  # Or the dashboard would be the first to fail.
    job = Job(*train)
    job.wait_until((tmp_path / "checkpoints/10").exists)
    resource.prlimit(job.process.pid, resource.RLIMIT_FSIZE, (30_000, 30_000))
    assert job.finish() == 1
    assert "Could not save a checkpoint" in job.output
    assert "Traceback" not in job.output
    assert "Resuming" in Job(*train).succeed().output
    ours, theirs = (read_latest(epath.Path(workdir)) for workdir in (tmp_path, unbroken))
    jax.tree.map(np.testing.assert_array_equal, ours, theirs)


def test_a_cache_that_is_truncated_or_cannot_be_written_changes_nothing(tmp_path):
    def run(name, cache):
        train = ("train", "--config=wavegru:tiny", f"--workdir={tmp_path / name}")
        job = Job(*train, environment={"JAX_COMPILATION_CACHE_DIR": str(cache)}).succeed()
        assert "warning" not in job.output.lower()
        return tmp_path / name

    first, cache = run("first", tmp_path / "cache"), tmp_path / "cache"
    entries = [path for path in cache.rglob("*") if path.is_file()]
    for path in entries:
        os.truncate(path, path.stat().st_size // 2)
    damaged = {path: path.read_bytes() for path in cache.glob("jit__step-*")}
    assert_same_run(run("truncated", cache), first)
    assert damaged and all(len(path.read_bytes()) > len(half) for path, half in damaged.items())
    assert_same_run(run("unwritable", next(iter(damaged)) / "not a folder"), first)


DOUBLED_LOSS = """
import optax
from vocoder_tpu.configs.wavegru import get_config

usual = optax.softmax_cross_entropy_with_integer_labels
optax.softmax_cross_entropy_with_integer_labels = lambda *arrays: 2 * usual(*arrays)
"""


def test_a_saved_step_is_exact_and_never_stands_in_for_the_users_own_code(tmp_path):
    def train(config, name):
        return "train", f"--config={config}:tiny", f"--workdir={tmp_path / name}"

    (tmp_path / "own.py").write_text(DOUBLED_LOSS)
    assert command(*train("wavegru", "traced")) == 0
    for config, name in (("wavegru", "saving"), ("wavegru", "saved"), (tmp_path / "own.py", "own")):
        Job(*train(config, name), devices=8).succeed()
    assert_same_run(tmp_path / "saved", tmp_path / "traced")
    usual, own = (logged(tmp_path / name)[0]["loss/cross_entropy"] for name in ("saved", "own"))
    assert own == pytest.approx(2 * usual, rel=0.01)

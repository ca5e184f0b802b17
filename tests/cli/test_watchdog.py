"""Real processes that hang, or only seem to."""

import os
import subprocess
import sys

import pytest

from tests.jobs import refusal

pytestmark = pytest.mark.slow
WATCHED = """
import ctypes, os, time
from vocoder_tpu.base.progress import PROGRESS
from vocoder_tpu.cli.watchdog import Watchdog
with Watchdog() as watchdog:
    {}
"""
# One function hangs. Only from then on is the deadline short.
HANGING_JOB = """
import sys, time
from vocoder_tpu.cli import main, train, watchdog
from vocoder_tpu.training import loop, run

def hang(*_):
    dogs[0]._seconds = 1
    time.sleep(600)

dogs = []
train.Watchdog = lambda: dogs.append(watchdog.Watchdog()) or dogs[0]
{} = hang
main.main()
"""


def python(script, *arguments, seconds=1):
    return subprocess.run(
        [sys.executable, "-c", script, *arguments],
        env=os.environ | {"VOCODER_TPU_STALL_SECONDS": str(seconds), "JAX_NUM_CPU_DEVICES": "1"},
        capture_output=True,
        text=True,
        timeout=300,
    )


@pytest.mark.parametrize(
    "work",
    [
        "for _ in range(200): PROGRESS.advance(); time.sleep(0.01)",
        "PROGRESS.begin('downloading', lambda seconds: True); time.sleep(2)",
        "os.system('kill -STOP $PPID; sleep 2; kill -CONT $PPID'); time.sleep(0.1)",
    ],
    ids=["advancing", "moving elsewhere", "suspended"],
)
def test_a_job_that_is_not_hung_outlives_the_deadline(work):
    assert python(WATCHED.format(work)).returncode == 0


def test_a_hang_that_holds_the_gil_ends_too():
    job = python(
        WATCHED.format("watchdog.has_backstop = True; time.sleep(0.5); ctypes.PyDLL(None).pause()")
    )
    assert (job.returncode, "Timeout" in job.stderr) == (1, True)


@pytest.mark.parametrize(
    ("function", "activity"),
    [("run.prepare", "preparing the corpus"), ("loop.Stopper.should_stop", "training, at step 1")],
)
def test_one_host_that_hangs_ends_and_says_where(function, activity, tmp_path):
    train = ("train", "--config=wavegru:tiny", f"--workdir={tmp_path}")
    job = python(HANGING_JOB.format(function), *train, seconds=120)
    assert job.returncode == 1
    assert f"error: No progress for 1 s while {activity}." in job.stderr


def test_a_deadline_that_is_no_number_is_refused(monkeypatch, capsys):
    monkeypatch.setenv("VOCODER_TPU_STALL_SECONDS", "1h")
    assert "whole number of seconds" in refusal(capsys, "train", "--config=wavegru:tiny")

"""Running the command line, in this process or in real ones, and reading what it leaves."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time

import jax
import numpy as np
from etils import epath

from vocoder_tpu.cli.main import run
from vocoder_tpu.formats.checkpoints import read_latest


def merged(arguments):
    """Lets a test replace a --FLAG=VALUE of its usual ones, which the command line would refuse."""
    words = list(map(str, arguments))
    keys = [
        w.partition("=")[0] if w.startswith("--") and "=" in w else n for n, w in enumerate(words)
    ]
    return list(dict(zip(keys, words)).values())


def command(*arguments):
    return run(merged(arguments))


def refusal(capsys, *arguments, code=2):
    capsys.readouterr()
    assert command(*arguments) == code
    return capsys.readouterr().err.rpartition("error: ")[2]


class Job:
    def __init__(self, *arguments, devices=1, environment=None, **options):
        self.log = tempfile.TemporaryFile("a+")  # noqa: SIM115
        self.process = subprocess.Popen(
            [sys.executable, "-m", "vocoder_tpu", *merged(arguments)],
            env=os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)} | (environment or {}),
            stdout=self.log,
            stderr=self.log,
            **options,
        )

    @property
    def output(self):
        return os.pread(self.log.fileno(), 2**24, 0).decode()

    def wait_until(self, condition, seconds=300):
        deadline = time.monotonic() + seconds
        while not condition():
            assert self.process.poll() is None and time.monotonic() < deadline, self.output
            time.sleep(0.01)

    def finish(self, seconds=300):
        try:
            return self.process.wait(seconds)
        finally:
            self.process.kill()

    def succeed(self):
        assert self.finish() == 0, self.output
        return self


def start_hosts(*arguments, devices=4, each=((), ()), **options):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"--coordinator_address=127.0.0.1:{probe.getsockname()[1]}"
    cluster = (address, f"--num_processes={len(each)}")
    return [
        Job(*arguments, *cluster, f"--process_id={host}", *own, devices=devices, **options)
        for host, own in enumerate(each)
    ]


def logged(workdir, first_step=1):
    """Step 0 has an evaluation and no training losses."""
    path = epath.Path(workdir) / "metrics.jsonl"
    lines = path.read_text().splitlines(keepends=True) if path.exists() else []
    parsed = [json.loads(line) for line in lines if line.endswith("\n")]
    return [line for line in parsed if line["step"] >= first_step]


def last_logged_step(workdir):
    return max((line["step"] for line in logged(workdir)), default=0)


def saved_steps(workdir):
    return sorted(int(path.name) for path in (workdir / "checkpoints").iterdir())


def assert_same_run(workdir, unbroken):
    """Bit for bit, in all of the final state and in every logged value but the speeds."""
    (step, state), (last_step, expected) = (read_latest(epath.Path(w)) for w in (workdir, unbroken))
    assert step == last_step
    jax.tree.map(np.testing.assert_array_equal, state, expected)
    ours, theirs = (
        [{k: v for k, v in line.items() if "per_sec" not in k} for line in logged(w, 0)]
        for w in (workdir, unbroken)
    )
    assert ours == theirs

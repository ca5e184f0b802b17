"""Kills real runs of every model at random moments, and checks where they end.

python -m tests.soak [CONFIG...]
"""

import os
import random
import signal
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from tests.jobs import Job, assert_same_run, last_logged_step, logged, start_hosts
from vocoder_tpu.cli.config import PACKAGED

KILLS = {1: 6, 2: 2}  # For each number of hosts.
STEPS = 120


def start(config, workdir, hosts):
    flags = [f"--config.{field}" for field in (f"num_steps={STEPS}", f"eval_every={STEPS}")]
    flags += ["--config.log_every=1", "--config.checkpoint_every=3", "--config.parameter_shards=2"]
    train = ("train", f"--config={config}", f"--workdir={workdir}", *flags)
    return start_hosts(*train) if hosts == 2 else [Job(*train, devices=8)]


def soak(config, folder, rng):
    for hosts, kills in KILLS.items():
        unbroken, broken = folder / f"unbroken-{hosts}", folder / f"broken-{hosts}"
        for job in start(config, unbroken, hosts):
            job.succeed()
        for kill in range(kills):
            goal, jobs = last_logged_step(broken) + rng.randint(1, 6), start(config, broken, hosts)
            jobs[0].wait_until(lambda goal=goal, broken=broken: last_logged_step(broken) >= goal)
            time.sleep(rng.uniform(0, 0.5))
            number = signal.SIGTERM if kill % 3 == 1 else signal.SIGKILL
            for job in [rng.choice(jobs)] if number == signal.SIGTERM else jobs:
                job.process.send_signal(number)
            codes = {job.finish(seconds=60) for job in jobs}
            assert codes == {0 if number == signal.SIGTERM else -number}, jobs[0].output
            assert last_logged_step(broken) < STEPS
        for job in start(config, broken, hosts):
            job.succeed()
        assert_same_run(broken, unbroken)
        cut_short = len(list(broken.glob("unreadable/*")))
        print(f"{config}, {hosts} host(s): the same after {kills} stops, {cut_short} in a save")

    one, two = (
        np.array([v for line in logged(folder / run)[:12] for k, v in line.items() if "loss/" in k])
        for run in ("unbroken-1", "unbroken-2")
    )
    print(f"{config}: two hosts' losses are within {np.abs(two / one - 1).max():.1e} of one's")
    np.testing.assert_allclose(two, one, rtol=1e-2)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root:
        os.environ["JAX_PLATFORMS"] = "cpu"
        os.environ["TFDS_DATA_DIR"] = f"{root}/tfds"
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", f"{root}/compiled")
        for name in sys.argv[1:] or [f"{model}:tiny" for model in PACKAGED]:
            soak(name, Path(root, name.replace(":", "-")), random.Random(name))

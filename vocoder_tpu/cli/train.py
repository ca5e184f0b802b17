"""`train`."""

import argparse
import contextlib
import hashlib
import os
import time
from collections.abc import Iterator
from pathlib import Path

import jax
from etils import epath

from vocoder_tpu.base.errors import Explained, Refusal, require
from vocoder_tpu.base.progress import PROGRESS
from vocoder_tpu.cli.compile_cache import keep_compiled_programs
from vocoder_tpu.cli.config import config_name
from vocoder_tpu.cli.plan import make_plan
from vocoder_tpu.cli.watchdog import Watchdog
from vocoder_tpu.formats.checkpoints import finished_steps
from vocoder_tpu.formats.stored_model import split_choice
from vocoder_tpu.formats.workdir import BEST
from vocoder_tpu.storage.files import absolute, is_remote
from vocoder_tpu.storage.locks import exclusively
from vocoder_tpu.training import hosts
from vocoder_tpu.training.loop import Outcome
from vocoder_tpu.training.record import run_to_continue
from vocoder_tpu.training.run import train


def run_train(flags: argparse.Namespace) -> None:
    workdir = checked_workdir(flags)
    with alone_in(workdir, flags.process_id or 0), with_other_hosts(flags):
        # Only host 0 writes compiled programs, and a preempted machine's disk is gone.
        shared = is_remote(workdir) or jax.process_count() > 1
        keep_compiled_programs(workdir / "compiled" if shared else None)
        train_as_asked(flags, workdir)


def train_as_asked(flags: argparse.Namespace, workdir: epath.Path) -> Outcome:
    with hosts.together():
        earlier = run_to_continue(workdir)
        plan = make_plan(flags, starting_model(flags.init_from, workdir), earlier)
    return train(plan, workdir, earlier, flags.profile)


def checked_workdir(flags: argparse.Namespace) -> epath.Path:
    runs = os.environ.get("VOCODER_TPU_RUNS") or "runs"
    workdir = absolute(flags.workdir or f"{runs.rstrip('/')}/{config_name(flags.config)}")
    require(not workdir.exists() or workdir.is_dir(), f"--workdir is a file, {workdir}.")
    require(
        not flags.init_from or split_choice(absolute(flags.init_from))[0] != workdir,
        f"--init_from and the workdir are both {workdir}. Give the new run its own --workdir.",
    )
    return workdir


def alone_in(workdir: epath.Path, host: int) -> contextlib.AbstractContextManager[None]:
    def refuse() -> None:
        raise Refusal(f"Another job is training in {workdir}. Stop it, or use another --workdir.")

    # In /tmp and not in the workdir, because a bucket has no locks.
    name = hashlib.sha1(os.fsencode(workdir)).hexdigest()
    return exclusively(Path(f"/tmp/vocoder-tpu-{name}-{host}.lock"), refuse)


@contextlib.contextmanager
def with_other_hosts(flags: argparse.Namespace) -> Iterator[None]:
    """And with a watchdog, from before they are looked for."""
    cluster = cluster_of(flags)
    with Watchdog() as watchdog:
        PROGRESS.begin("finding the devices and the other hosts")
        hosts.join(cluster)
        watchdog.has_backstop = jax.process_count() > 1 or jax.default_backend() == "tpu"
        PROGRESS.begin("reading the config and the workdir")
        try:
            yield
        except Explained:
            if jax.process_count() > 1:
                time.sleep(2)  # The coordinator's exit would abort those yet to say why.
            raise


def starting_model(init_from: str | None, workdir: epath.Path) -> str | None:
    """A fine-tuning run that has saved can outlive the model that it started from."""
    if init_from and not init_from.startswith("hf://") and finished_steps(workdir):
        source, choice = split_choice(absolute(init_from))
        if not (source if choice == BEST else absolute(init_from)).exists():
            return os.fspath(workdir)
    return init_from


def cluster_of(flags: argparse.Namespace) -> hosts.Cluster | None:
    values = (flags.coordinator_address, flags.num_processes, flags.process_id)
    if values == (None, None, None):
        return None
    require(
        None not in values
        and flags.coordinator_address.rpartition(":")[2].isdigit()
        and 0 <= flags.process_id < flags.num_processes,
        "Give --coordinator_address=HOST:PORT, --num_processes=N and --process_id=I together, with "
        "I from 0 to N - 1.",
    )
    return hosts.Cluster(*values)

"""`train` and `prepare`."""

import argparse
import hashlib
import os
import time
import typing
from pathlib import Path

import jax

from vocoder_tpu.base.errors import Explained, Refusal, require, tell
from vocoder_tpu.base.progress import PROGRESS
from vocoder_tpu.cli.compile_cache import keep_compiled_programs
from vocoder_tpu.cli.config import config_name, load_config
from vocoder_tpu.cli.recipe import build_task, compute_dtype, for_fine_tuning
from vocoder_tpu.cli.watchdog import Watchdog
from vocoder_tpu.datasets.prepare import DataRequest, prepare
from vocoder_tpu.formats.checkpoints import finished_steps
from vocoder_tpu.storage.files import absolute, is_remote
from vocoder_tpu.storage.locks import exclusively
from vocoder_tpu.training import hosts
from vocoder_tpu.training.plan import Plan
from vocoder_tpu.training.run import train


def run_prepare(flags: argparse.Namespace) -> None:
    # A job may be training on this machine's accelerators.
    jax.config.update("jax_platforms", "cpu")
    plan = make_plan(flags, flags.init_from)
    corpus = prepare(plan.data, plan.task.model.mel_spec, plan.task.slice_shape.f0)
    tell(f"Prepared in {corpus.folder}.")


def run_train(flags: argparse.Namespace) -> None:
    runs = os.environ.get("VOCODER_TPU_RUNS") or "runs"
    workdir = absolute(flags.workdir or f"{runs.rstrip('/')}/{config_name(flags.config)}")
    require(not workdir.exists() or workdir.is_dir(), f"--workdir is a file, {workdir}.")
    require(
        not flags.init_from or absolute(flags.init_from) != workdir,
        f"--init_from and the workdir are both {workdir}. Give the new run its own --workdir.",
    )
    cluster = cluster_of(flags)

    def refuse() -> None:
        raise Refusal(f"Another job is training in {workdir}. Stop it, or use another --workdir.")

    # In /tmp and not in the workdir, because a bucket has no locks.
    name = hashlib.sha1(os.fsencode(workdir)).hexdigest()
    lock = Path(f"/tmp/vocoder-tpu-{name}-{flags.process_id or 0}.lock")
    with exclusively(lock, refuse), Watchdog() as watchdog:
        PROGRESS.begin("finding the devices and the other hosts")
        hosts.join(cluster)
        watchdog.has_backstop = jax.process_count() > 1 or jax.default_backend() == "tpu"
        PROGRESS.begin("reading the config and the workdir")
        # Only host 0 writes compiled programs, and a preempted machine's disk is gone.
        shared = is_remote(workdir) or jax.process_count() > 1
        keep_compiled_programs(workdir / "compiled" if shared else None)
        try:
            with hosts.together():
                # A fine-tuning run that has saved can outlive the model that it started from.
                gone = flags.init_from and not absolute(flags.init_from).exists()
                outlived = gone and finished_steps(workdir)
                plan = make_plan(flags, os.fspath(workdir) if outlived else flags.init_from)
            train(plan, workdir)
        except Explained:
            if jax.process_count() > 1:
                time.sleep(2)  # The coordinator's exit would abort those yet to say why.
            raise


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


def make_plan(flags: argparse.Namespace, init_from: str | None) -> Plan:
    config = load_config(flags.config, flags.overrides)
    settings = [name for name, kind in typing.get_type_hints(Plan).items() if kind in (int, float)]
    missing = [name for name in (*settings, "data", "dtype", "model") if name not in config]
    require(not missing, f"The config lacks {', '.join(missing)}. Start from a packaged one.")
    config.data = config.data if flags.data is None else flags.data
    require(config.data, "--data is empty. Give a folder of audio, or tfds:NAME.")
    config, pretrained = (
        for_fine_tuning(config, init_from, flags.overrides) if init_from else (config, {})
    )
    return Plan(
        task=build_task(config, compute_dtype(config.dtype)),
        data=DataRequest(config.data, flags.mels, flags.mel_layout, flags.mel_format),
        pretrained=pretrained,
        config=config.to_dict() | {"init_from": init_from},
        **{name: config[name] for name in settings},
    )

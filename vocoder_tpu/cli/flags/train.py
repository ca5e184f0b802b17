"""`train` and `check`."""

import argparse

from vocoder_tpu.cli.flags.base import Commands
from vocoder_tpu.cli.flags.data import add_data_flags


def add_commands(commands: Commands) -> None:
    summary = "Train a vocoder, or resume its training."
    train = commands.add("train", "train", summary, takes_config=True)
    add_job_flags(train)
    train.add_argument(
        "--profile", action="store_true", help="capture a few early steps for TensorBoard"
    )

    summary = "Try a job on this machine's devices: its numbers, speed, memory and storage."
    add_job_flags(commands.add("check", "check", summary, takes_config=True))


def add_job_flags(command: argparse.ArgumentParser) -> None:
    add_data_flags(command)
    command.add_argument(
        "--workdir", metavar="DIR", help="default: $VOCODER_TPU_RUNS/CONFIG-VARIANT"
    )
    cluster = command.add_argument_group("several hosts (a TPU pod needs none of these)")
    cluster.add_argument("--coordinator_address", metavar="HOST:PORT", help="of process 0")
    cluster.add_argument("--num_processes", type=int, metavar="N")
    cluster.add_argument("--process_id", type=int, metavar="I")

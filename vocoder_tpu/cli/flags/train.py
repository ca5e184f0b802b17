"""`train`."""

from vocoder_tpu.cli.flags.base import Commands
from vocoder_tpu.cli.flags.data import add_data_flags


def add_commands(commands: Commands) -> None:
    summary = "Train a vocoder, or resume its training."
    train = commands.add("train", "train", summary, takes_config=True)
    add_data_flags(train)
    train.add_argument("--workdir", metavar="DIR", help="default: $VOCODER_TPU_RUNS/CONFIG-VARIANT")
    cluster = train.add_argument_group("several hosts (a TPU pod needs none of these)")
    cluster.add_argument("--coordinator_address", metavar="HOST:PORT", help="of process 0")
    cluster.add_argument("--num_processes", type=int, metavar="N")
    cluster.add_argument("--process_id", type=int, metavar="I")

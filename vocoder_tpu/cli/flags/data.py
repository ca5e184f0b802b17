"""`prepare`, `mels` and `corpora`, and the flags that say what to train on."""

import argparse
from typing import Any

from vocoder_tpu.cli.flags.base import MEL_LAYOUTS, MODEL_HELP, Commands

DATA_HELP = "a folder of audio, a file list, tfds:NAME or tfds:NAME@SPLIT"


class Repeated(argparse.Action):
    """Stores one value as it is, and several as a tuple."""

    def __call__(self, parser: Any, flags: argparse.Namespace, value: Any, _: Any = None) -> None:
        earlier = getattr(flags, self.dest)
        earlier = (earlier,) if isinstance(earlier, str) else earlier
        setattr(flags, self.dest, value if earlier is None else (*earlier, value))


def add_commands(commands: Commands) -> None:
    summary = "Turn recordings into a dataset, as train does."
    prepare = commands.add("prepare", "data", summary, takes_config=True)
    add_data_flags(prepare)
    prepare.add_argument(
        "--beam_pipeline_options",
        metavar="'--NAME=VALUE ...'",
        help="run as an Apache Beam pipeline with these options (see docs/data.md)",
    )

    mels = commands.add("mels", "mels", "Write each recording's mel as DIR/STEM.npy.")
    mels.add_argument("--model", required=True, help=MODEL_HELP)
    mels.add_argument("--output", required=True, metavar="DIR")
    add_peak_flag(mels)
    mels.add_argument(
        "inputs", nargs="+", metavar="INPUT", help="a recording, a folder of them or a file list"
    )

    corpora = commands.add("corpora", "corpora", "List prepared corpora, and delete unused ones.")
    corpora.add_argument("names", nargs="*", metavar="NAME", help="only these, even if used lately")
    corpora.add_argument(
        "--delete", action="store_true", help="those that are named, or else idle or replaced"
    )
    corpora.add_argument(
        "--days", type=float, default=30, help="after which a corpus is idle (default: 30)"
    )


def add_data_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--data",
        action=Repeated,
        help=f"{DATA_HELP}, once or more; or a prepared corpus (default: the config's)",
    )
    command.add_argument(
        "--valid",
        action=Repeated,
        metavar="DATA",
        help="a held-out set, never trained on (default: a few clips of --data)",
    )
    add_peak_flag(command)
    command.add_argument(
        "--mels",
        metavar="DIR",
        help="an acoustic model's mels, or 'none' (default: any beside the audio)",
    )
    add_given_mel_flags(command)


def add_given_mel_flags(command: argparse.ArgumentParser) -> None:
    """Those that go with --mels."""
    command.add_argument(
        "--missing_mels",
        choices=["refuse", "skip"],
        help="what to do with recordings that have no mel, when others do (default: refuse)",
    )
    add_mel_flags(command)


def add_peak_flag(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--peak",
        type=float,
        help="scale each recording to this peak, such as 0.95 (default: keep its level)",
    )


def add_mel_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument("--mel_layout", choices=MEL_LAYOUTS, help="of square mels")
    command.add_argument(
        "--mel_format",
        metavar="NAME",
        help="convert mels from this definition, such as log10 or coqui (see docs/mels.md)",
    )

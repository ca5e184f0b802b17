"""`prepare`, and the flags that say what to train on."""

import argparse

from vocoder_tpu.cli.flags.base import Commands

DATA_HELP = "a folder of audio, tfds:NAME or tfds:NAME@SPLIT"


def add_commands(commands: Commands) -> None:
    summary = "Turn recordings into a dataset, as train does."
    add_data_flags(commands.add("prepare", "data", summary, takes_config=True))


def add_data_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument("--data", help=f"{DATA_HELP} (default: the config's)")
    command.add_argument(
        "--mels",
        metavar="DIR",
        help="an acoustic model's mels, or 'none' (default: any beside the audio)",
    )
    add_mel_flags(command)


def add_mel_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--mel_layout", choices=["frames_first", "bands_first"], help="of square mels"
    )
    command.add_argument(
        "--mel_format",
        metavar="NAME",
        help="convert mels from this definition, such as log10 or coqui (see docs/mels.md)",
    )

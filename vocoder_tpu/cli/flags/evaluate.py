"""`evaluate`."""

from vocoder_tpu.cli.flags.base import MODEL_HELP, Commands
from vocoder_tpu.cli.flags.data import DATA_HELP, Repeated, add_given_mel_flags


def add_commands(commands: Commands) -> None:
    summary = "Resynthesize audio, and write report.json and index.html."
    command = commands.add("evaluate", "evaluate", summary)
    command.add_argument(
        "--model",
        required=True,
        action="append",
        help=f"{MODEL_HELP}. Repeat it to compare others with the first",
    )
    command.add_argument("--output", required=True, metavar="DIR")
    command.add_argument(
        "--data",
        required=True,
        action=Repeated,
        help=f"{DATA_HELP}, once or more; of tfds:NAME, only what training holds out",
    )
    command.add_argument(
        "--held_out", action="store_true", help="score only what training on DATA holds out"
    )
    command.add_argument(
        "--mels",
        metavar="DIR",
        default="none",
        help="an acoustic model's mels of DATA (default: each recording's own)",
    )
    add_given_mel_flags(command)

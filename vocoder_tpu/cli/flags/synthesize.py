"""`synthesize`."""

from vocoder_tpu.cli.flags.base import MODEL_HELP, Commands
from vocoder_tpu.cli.flags.data import add_mel_flags


def add_commands(commands: Commands) -> None:
    summary = "Turn audio files or mels into DIR/STEM.wav."
    command = commands.add("synthesize", "synthesize", summary)
    command.add_argument("--model", required=True, help=MODEL_HELP)
    command.add_argument("--output", required=True, metavar="DIR")
    add_mel_flags(command)
    command.add_argument("inputs", nargs="+", metavar="INPUT", help="a file, or a folder of them")
    command.add_argument(
        "--seed", type=int, default=0, help="for a model that draws noise (default: 0)"
    )
    command.add_argument(
        "--semitones",
        type=float,
        default=0,
        metavar="N",
        help="moves the pitch up, or down if negative, for a model that predicts it",
    )
    command.add_argument(
        "--temperature", type=float, help="for an autoregressive model (default: 1)"
    )

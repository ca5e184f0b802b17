"""The `vocoder-tpu` command. Nothing heavy is imported until the flags have been read."""

import argparse
import errno
import gc
import importlib
import os
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from vocoder_tpu.base.errors import Explained, require, tell
from vocoder_tpu.cli.process import configure_process

INTERRUPTED = 130
MODEL_HELP = "a workdir (its latest checkpoint), WORKDIR/checkpoints/STEP, or a model folder"
DATA_HELP = "a folder of audio, tfds:NAME or tfds:NAME@SPLIT"
OVERRIDES_HELP = (
    "Set any field of the config with --config.FIELD=VALUE, as in --config.batch_size=64."
)


class Once(argparse.Action):
    """Stores a flag's value. Left to itself, argparse drops all but the last without a word."""

    def __call__(self, parser: Any, flags: argparse.Namespace, value: Any, _: Any = None) -> None:
        given = vars(flags).setdefault("given", {})
        require_once(given, (self.option_strings or [self.dest])[0], value)
        setattr(flags, self.dest, value)


def require_once(given: dict[str, Any], flag: str, value: Any) -> None:
    way_out = "Put links to both in one folder, and give that." if flag == "--data" else "Give one."
    require(
        given.setdefault(flag, value) == value,
        f"{flag} is given twice, as {given[flag]} and as {value}. {way_out}",
    )


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="vocoder-tpu", description="Train and use neural vocoders."
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, epilog: str | None = None) -> argparse.ArgumentParser:
        each = commands.add_parser(
            name, help=summary, description=summary, epilog=epilog, allow_abbrev=False
        )
        each.register("action", None, Once)
        return each

    train = command("train", "Train a vocoder, or resume its training.", OVERRIDES_HELP)
    prepare = command("prepare", "Turn recordings into a dataset, as train does.", OVERRIDES_HELP)
    synthesize = command("synthesize", "Turn audio files or mels into DIR/STEM.wav.")
    evaluate = command("evaluate", "Resynthesize audio, and write report.json and index.html.")
    import_ = command("import", "Turn another trainer's checkpoint into a model folder.")
    export = command("export", "Write a model in another format.")

    for each in (train, prepare):
        each.add_argument(
            "--config",
            required=True,
            help="a file, or a packaged name such as hifigan; then any :VARIANT",
        )
        each.add_argument("--data", help=f"{DATA_HELP} (default: the config's)")
        each.add_argument("--init_from", metavar="MODEL", help=f"fine-tune {MODEL_HELP}")
        each.add_argument(
            "--mels",
            metavar="DIR",
            help="an acoustic model's mels, or 'none' (default: any beside the audio)",
        )
    train.add_argument("--workdir", metavar="DIR", help="default: $VOCODER_TPU_RUNS/CONFIG-VARIANT")
    cluster = train.add_argument_group("several hosts (a TPU pod needs none of these)")
    cluster.add_argument("--coordinator_address", metavar="HOST:PORT", help="of process 0")
    cluster.add_argument("--num_processes", type=int, metavar="N")
    cluster.add_argument("--process_id", type=int, metavar="I")

    for each in (synthesize, evaluate, export):
        each.add_argument("--model", required=True, help=MODEL_HELP)
    for each in (synthesize, evaluate, import_):
        each.add_argument("--output", required=True, metavar="DIR")
    for each in (train, prepare, synthesize):
        each.add_argument(
            "--mel_layout", choices=["frames_first", "bands_first"], help="of square mels"
        )
        each.add_argument(
            "--mel_format",
            metavar="NAME",
            help="convert mels from this definition, such as log10 or coqui (see docs/mels.md)",
        )
    synthesize.add_argument(
        "inputs", nargs="+", metavar="INPUT", help="a file, or a folder of them"
    )
    synthesize.add_argument(
        "--seed", type=int, default=0, help="for a model that draws noise (default: 0)"
    )
    synthesize.add_argument(
        "--temperature", type=float, help="for an autoregressive model (default: 1)"
    )
    evaluate.add_argument(
        "--data", required=True, help=f"{DATA_HELP}; of tfds:NAME, only what training holds out"
    )
    evaluate.add_argument(
        "--held_out", action="store_true", help="score only what training on DATA holds out"
    )
    import_.add_argument("checkpoint", metavar="CHECKPOINT")
    export.add_argument(
        "--format", required=True, choices=["safetensors", "torch", "onnx", "savedmodel"]
    )
    export.add_argument("--output", required=True, metavar="PATH")
    return parser


def parse(argv: Sequence[str]) -> argparse.Namespace:
    overrides: dict[str, str] = {}
    others, words = [], iter(argv)
    for word in words:
        if word.startswith("--config.") and argv[0] in ("train", "prepare"):
            flag, has_value, value = word.partition("=")
            require_once(overrides, flag, value if has_value else next(words, ""))
        else:
            others.append(word)
    fields = {flag.removeprefix("--config."): value for flag, value in overrides.items()}
    return make_parser().parse_args(others, argparse.Namespace(overrides=fields))


def import_quickly(module: str) -> ModuleType:
    """Imports make many objects and little garbage, so collecting meanwhile is a waste."""
    gc.disable()
    try:
        return importlib.import_module(module)
    finally:
        gc.freeze()
        gc.enable()


def run(argv: Sequence[str]) -> int:
    """Runs a command, and returns its exit code."""
    try:
        flags = parse(argv)
        module = {"prepare": "train", "import": "convert", "export": "convert"}.get(flags.command)
        configure_process(flags)
        commands = import_quickly(f"{__package__}.{module or flags.command}")
        getattr(commands, f"run_{flags.command}")(flags)
    except Explained as refusal:
        tell(f"error: {refusal}")
        return refusal.exit_code
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        way_out = " The disk is full. What was saved is whole: free some space, and run again."
        tell(f"error: {error}.{way_out if full else ''}")
        return 1
    except KeyboardInterrupt:
        return INTERRUPTED
    return 0


def main() -> None:
    try:
        code = run(sys.argv[1:])
    except Exception:
        sys.excepthook(*sys.exc_info())
        code = 1
    if code or sys.argv[1] == "synthesize":
        # A normal exit would wait for other hosts that may never come, and is slow to unload JAX.
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(code)

"""What the commands share."""

import argparse
from typing import Any

from vocoder_tpu.base.errors import require

MODEL_HELP = (
    "a workdir (its latest checkpoint), WORKDIR/checkpoints/best or /STEP, a model folder, "
    "another trainer's checkpoint, or hf://ORG/NAME"
)
MEL_LAYOUTS = ["frames_first", "bands_first"]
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
    require(
        given.setdefault(flag, value) == value,
        f"{flag} is given twice, as {given[flag]} and as {value}. Give one.",
    )


class Commands:
    def __init__(self, kind: type[argparse.ArgumentParser]) -> None:
        self.parser = kind(prog="vocoder-tpu", description="Train and use neural vocoders.")
        self.with_overrides: set[str] = set()
        self._each = self.parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(
        self, name: str, module: str, summary: str, takes_config: bool = False
    ) -> argparse.ArgumentParser:
        """A command that `run_NAME` in `cli/MODULE.py` carries out."""
        command = self._each.add_parser(
            name,
            help=summary,
            description=summary,
            epilog=OVERRIDES_HELP if takes_config else None,
            allow_abbrev=False,
        )
        command.register("action", None, Once)
        command.set_defaults(module=module, takes_config=takes_config)
        if takes_config:
            self.with_overrides.add(name)
            command.add_argument(
                "--config",
                required=True,
                help="a file, or a packaged name such as hifigan; then any :VARIANT",
            )
            command.add_argument("--init_from", metavar="MODEL", help=f"fine-tune {MODEL_HELP}")
        return command

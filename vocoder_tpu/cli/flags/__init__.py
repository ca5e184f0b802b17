"""The command line's flags. Nothing here imports anything heavy, so that `--help` is quick."""

import argparse
from collections.abc import Sequence

from vocoder_tpu.cli.flags import convert, data, evaluate, synthesize, train
from vocoder_tpu.cli.flags.base import Commands, require_once


def parse(
    argv: Sequence[str], kind: type[argparse.ArgumentParser] = argparse.ArgumentParser
) -> argparse.Namespace:
    commands = Commands(kind)
    for group in (train, data, synthesize, evaluate, convert):
        group.add_commands(commands)
    overrides: dict[str, str] = {}
    others, words = [], iter(argv)
    for word in words:
        if word.startswith("--config.") and argv[0] in commands.with_overrides:
            flag, has_value, value = word.partition("=")
            require_once(overrides, flag, value if has_value else next(words, ""))
        else:
            others.append(word)
    fields = {flag.removeprefix("--config."): value for flag, value in overrides.items()}
    return commands.parser.parse_args(others, argparse.Namespace(overrides=fields, alone=False))

"""The `vocoder-tpu` command. Nothing heavy is imported until the flags have been read."""

import errno
import gc
import importlib
import os
import sys
from collections.abc import Sequence
from types import ModuleType

from vocoder_tpu.base.errors import Explained, tell
from vocoder_tpu.cli.flags import parse
from vocoder_tpu.cli.process import configure_process

INTERRUPTED = 130


def import_quickly(module: str) -> ModuleType:
    """Imports make many objects and little garbage, so collecting meanwhile is a waste."""
    gc.disable()
    try:
        return importlib.import_module(module)
    finally:
        gc.freeze()
        gc.enable()


def run(argv: Sequence[str], alone: bool = False) -> int:
    """Runs a command, and returns its exit code. If `alone`, it is all that this process runs."""
    try:
        flags = parse(argv)
        flags.alone = alone
        configure_process(flags)
        commands = import_quickly(f"{__package__}.{flags.module}")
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
        code = run(sys.argv[1:], alone=True)
    except Exception:
        sys.excepthook(*sys.exc_info())
        code = 1
    if code or sys.argv[1] == "synthesize":
        # A normal exit would wait for other hosts that may never come, and is slow to unload JAX.
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(code)

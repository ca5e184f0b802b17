"""JAX's threads do not survive a fork, so a forked child that used them would wait for ever."""

import contextlib
import functools
import os
import sys
from pathlib import Path

from vocoder_tpu.base.errors import require

FORKED_WITHOUT_EXEC = 0x40  # Linux's PF_FORKNOEXEC.


def inherited_jax() -> bool:
    """Whether JAX was started by a parent, which may never have imported this package.

    Only Linux can say, and only there is forking Python's default.
    """
    status = Path("/proc/self/stat")
    # Private to JAX. If it moves, only a fork after `load` is noticed.
    started = getattr(sys.modules.get("jax._src.xla_bridge"), "backends_are_initialized", bool)
    if not started() or not status.exists():
        return False
    flags = int(status.read_bytes().rpartition(b")")[2].split()[6])
    names = set()
    for thread in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):  # It has just ended.
            names.add((thread / "comm").read_bytes())
    # XLA names its threads. Others take the name of the process.
    return bool(flags & FORKED_WITHOUT_EXEC) and len(names) == 1


@functools.cache
def jax_process() -> int | None:
    """The process that has JAX's threads, if this one does. A forked child inherits the answer."""
    return None if inherited_jax() else os.getpid()


def require_unforked() -> None:
    require(
        jax_process() == os.getpid(),
        "A vocoder cannot run in a process that was forked after JAX had started. Start workers "
        "with 'spawn', as in DataLoader(..., multiprocessing_context='spawn').",
    )

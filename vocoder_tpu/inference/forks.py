"""JAX's threads do not survive a fork, so a forked child that used them would wait for ever."""

import functools
import os

from vocoder_tpu.base.errors import require


@functools.cache
def first_process() -> int:
    """The process that first opened a model. A forked child inherits the answer."""
    return os.getpid()


def require_unforked() -> None:
    require(
        first_process() == os.getpid(),
        "A vocoder cannot run in a process that was forked after a model was loaded. Start workers "
        "with 'spawn', as in DataLoader(..., multiprocessing_context='spawn').",
    )

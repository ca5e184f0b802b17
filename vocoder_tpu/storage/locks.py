"""Locks between the processes of one machine."""

import contextlib
import fcntl
from collections.abc import Callable, Iterator
from pathlib import Path


@contextlib.contextmanager
def exclusively(lock_file: Path, when_taken: Callable[[], None]) -> Iterator[None]:
    """Holds a lock that ends with the process. If it is taken, calls `when_taken`, then waits."""
    lock_file.parent.mkdir(parents=True, exist_ok=True)
    with lock_file.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            when_taken()
            fcntl.flock(file, fcntl.LOCK_EX)
        yield

"""Parallel maps that keep their order.

Threads are enough: decoding, resampling, FFTs, pitch tracking, XLA and Numba all release the GIL.
"""

import collections
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from vocoder_tpu.base.progress import PROGRESS

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_THREADS = 16  # For one synthesis.


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_at_once(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """A thread for each item, this one among them. None outlives the call."""
    with ThreadPoolExecutor(len(items)) as pool:
        try:
            others = pool.map(function, items[1:])
        except RuntimeError:  # A server's thread can outlive the main one, but then start no more.
            others = map(function, items[1:])
        return [function(items[0]), *others]


def map_ahead(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """On every core, and only a little ahead of the reader."""
    threads = usable_cores()
    pending: collections.deque[Future[Result]] = collections.deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            PROGRESS.advance()
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

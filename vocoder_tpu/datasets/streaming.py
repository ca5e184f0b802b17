"""Fetching stretches of a corpus from a bucket, ahead of their use, in bounded memory and disk."""

import collections
import contextlib
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO

from vocoder_tpu.base.errors import require
from vocoder_tpu.datasets.corpus import Corpus
from vocoder_tpu.storage.caches import cache_folder
from vocoder_tpu.storage.files import REQUESTS_AT_ONCE

ALLOWANCE_VARIABLE = "VOCODER_TPU_DATA_CACHE_GB"
DEFAULT_GB = "20"

Examples = dict[int, bytes]  # By the number of the block.


class Stream:
    def __init__(self, corpus: Corpus, blocks_of: Callable[[int], list[range]]) -> None:
        self._corpus, self._blocks_of = corpus, blocks_of
        self._held: collections.OrderedDict[int, Future[Examples]] = collections.OrderedDict()
        self._pool, self._lock = ThreadPoolExecutor(REQUESTS_AT_ONCE), threading.Lock()
        self._disk = DiskCache()

    def request(self, stretches: Iterable[int], most_held: int) -> list[Future[Examples]]:
        """Starts on those that are not in memory, and forgets the ones longest unwanted."""
        with self._lock:
            futures = []
            for stretch in stretches:
                if stretch not in self._held:
                    self._held[stretch] = self._pool.submit(self._fetch, self._blocks_of(stretch))
                self._held.move_to_end(stretch)
                futures.append(self._held[stretch])
            while len(self._held) > most_held:
                self._held.popitem(last=False)
            return futures

    def _fetch(self, runs: list[range]) -> Examples:
        examples: Examples = {}
        for blocks in runs:
            if (found := self._disk.read(blocks)) is None:
                self._disk.keep(blocks, found := self._corpus.examples(blocks))
            examples.update(zip(blocks, found))
        return examples


class DiskCache:
    """Keeps what comes first until it is full. Every stretch is as likely, so nothing does better.

    Its file has no name, so even a killed job leaves nothing behind.
    """

    def __init__(self) -> None:
        self._places: dict[range, tuple[int, int]] = {}  # The offset, and the size of an example.
        self._lock, self._end, self._allowance = threading.Lock(), 0, 0.0
        wanted, folder = allowance_in_bytes(), cache_folder("datasets")
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            self._file: IO[bytes] = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
            self._allowance = min(wanted, shutil.disk_usage(folder).free / 2)

    def keep(self, blocks: range, examples: list[bytes]) -> None:
        size = len(examples[0]) * len(examples)
        with self._lock:
            if self._end + size > self._allowance:
                return
            offset, self._end = self._end, self._end + size
        with contextlib.suppress(OSError):  # A full disk only costs more requests.
            if os.pwrite(self._file.fileno(), b"".join(examples), offset) == size:
                self._places[blocks] = offset, len(examples[0])

    def read(self, blocks: range) -> list[bytes] | None:
        if blocks not in self._places:
            return None
        offset, size = self._places[blocks]
        return [os.pread(self._file.fileno(), size, offset + n * size) for n in range(len(blocks))]


def allowance_in_bytes() -> float:
    text = os.environ.get(ALLOWANCE_VARIABLE) or DEFAULT_GB
    require(
        text.replace(".", "", 1).isdecimal(),
        f"{ALLOWANCE_VARIABLE} is {text!r}. Set it to a number of gigabytes, such as {DEFAULT_GB}.",
    )
    return float(text) * 1e9

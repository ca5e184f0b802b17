"""When a prepared corpus was last used. Jobs on any machine note it in the corpus's own folder."""

import contextlib
import dataclasses
import time

from etils import epath

from vocoder_tpu.base.errors import BucketFailure, Refusal
from vocoder_tpu.storage.versioned import read_json, write_json

FORMAT_VERSION = 1
USAGE_FILE = "usage.json"
NOTED_EVERY_SECONDS = 3600
LEASE_SECONDS = 900


@dataclasses.dataclass(frozen=True)
class Usage:
    source: str = ""
    series: str = ""  # The same for corpora of one source and settings, as its files change.
    first_used: float = 0
    last_used: float = 0
    trained_on_until: float = 0


def read_usage(dataset: epath.Path) -> Usage:
    try:
        return Usage(**read_json(dataset / USAGE_FILE, FORMAT_VERSION))
    except (OSError, TypeError, Refusal):
        return Usage()


def note_use(dataset: epath.Path, source: str = "", series: str = "", lease: float = 0) -> None:
    """Never fails: a corpus may be read-only."""
    with contextlib.suppress(OSError, BucketFailure):
        known, now = read_usage(dataset), time.time()
        if (lease or now > known.last_used + NOTED_EVERY_SECONDS) and dataset.exists():
            until = max(now + lease, known.trained_on_until) if lease else known.trained_on_until
            source, series = source or known.source, series or known.series
            usage = Usage(source, series, known.first_used or now, now, until)
            write_json(dataset / USAGE_FILE, vars(usage), FORMAT_VERSION)


class Lease:
    """Shows that a job is training on a corpus, for as long as it is renewed."""

    def __init__(self, dataset: epath.Path) -> None:
        self._dataset, self._due = dataset, 0.0

    def renew(self) -> None:
        if time.time() >= self._due:
            self._due = time.time() + LEASE_SECONDS / 3
            note_use(self._dataset, lease=LEASE_SECONDS)

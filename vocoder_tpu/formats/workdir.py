"""The layout of a workdir, and the record of the run in it."""

import dataclasses
from typing import Any

from etils import epath

from vocoder_tpu.storage.versioned import read_json, write_json

FORMAT_VERSION = 1  # Of the record and of the checkpoints beside it.
RECORD_FILE = "run.json"
CHECKPOINTS = "checkpoints"
BEST = "best"  # A name for one of the checkpoints. It is not on the disk, as a bucket has no links.
FIRST_SCORES_FILE = "scores_at_step_0.json"
SET_ASIDE = "unreadable"
SAMPLES = "samples"
METRICS_FILE = "metrics.jsonl"
EVENTS = "events.out.tfevents."  # And then a time.


@dataclasses.dataclass(frozen=True)
class RunRecord:
    # What the checkpoints belong to: "model", "mel", "corpus" and the task's own entries.
    identity: dict[str, Any]
    # The step, config, versions and mesh of each start, unless it only repeats the one before.
    launches: list[dict[str, Any]]


def read_record(workdir: epath.Path) -> RunRecord | None:
    if not (workdir / RECORD_FILE).exists():
        return None
    return RunRecord(**read_json(workdir / RECORD_FILE, FORMAT_VERSION))


def write_record(workdir: epath.Path, record: RunRecord) -> None:
    write_json(workdir / RECORD_FILE, dataclasses.asdict(record), FORMAT_VERSION)

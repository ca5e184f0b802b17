"""What counts as progress: a new checkpoint, or more prepared audio.

Both are read from storage. A trainer that is stuck but still prints, or that takes steps and
saves none, shows neither.
"""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path

from vocoder_tpu.pod.gcloud import storage
from vocoder_tpu.pod.job import Report

AUDIO_UNIT_BYTES = 100_000_000  # Audio counts in these, so a download that only trickles does not.


def checkpoint_marks(workdir: str) -> dict[str, int]:
    """The newest whole checkpoint of each workdir. Orbax writes this file last."""
    listing = storage("ls", f"{workdir}/checkpoints/*/commit_success.txt")
    marks: dict[str, int] = {}
    for folder, step in re.findall(r"(gs://.*)/checkpoints/(\d+)/commit_success", listing):
        marks[folder] = max(int(step), marks.get(folder, 0))
    return marks


def audio_on_this_host() -> dict[str, int]:
    """The bytes in each folder where the trainer downloads, prepares or copies a corpus."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
    sizes = {}
    for folder in cache.glob("vocoder_tpu/datasets/*/"):
        size = 0
        for parent, _, files in os.walk(folder):
            for file in files:
                with contextlib.suppress(OSError):  # Scratch files come and go.
                    size += os.lstat(f"{parent}/{file}").st_size
        if size:
            sizes[folder.name] = size
    return sizes


def audio_marks(reports: list[Report], tfds_data_dir: str) -> dict[str, int]:
    """How far each host has got with each folder, and then the corpus's upload to the bucket.

    Each start of the trainer has marks of its own, because it may have to prepare from nothing.
    """
    sizes = {
        f"{folder} on worker {report.worker} after {report.crashes} crashes": size
        for report in reports
        for folder, size in report.prepared.items()
    }
    for folder in {folder for report in reports for folder in report.prepared}:
        if folder.startswith("vocoder_"):
            summary = storage("du", "--summarize", f"{tfds_data_dir}/{folder}")
            sizes[folder] = int(summary.partition("gs://")[0] or 0)
    return {name: size // AUDIO_UNIT_BYTES for name, size in sizes.items()}


def advance(best: dict[str, int], marks: dict[str, int]) -> bool:
    """Adds to `best` the marks that pass it, and says whether any did."""
    passed = {name: mark for name, mark in marks.items() if mark > best.get(name, 0)}
    best.update(passed)
    return bool(passed)

"""Listing prepared corpora, and deleting those that nothing uses."""

import dataclasses
import os
import time

from etils import epath

from vocoder_tpu.base.errors import name_some, require
from vocoder_tpu.datasets.corpus import INDEX_FILE, UNPACKED_FILE
from vocoder_tpu.datasets.naming import DATASET_NAME
from vocoder_tpu.datasets.places import data_folders
from vocoder_tpu.datasets.usage import LEASE_SECONDS, Usage, read_usage
from vocoder_tpu.storage.files import absolute, list_files, remove_folder

DAY = 86400
TRAINING, PREPARING, RECENT = "in use", "being prepared", "used recently"
REPLACED, IDLE = "replaced by a newer one", "idle"


@dataclasses.dataclass(frozen=True)
class CorpusFolder:
    folder: epath.Path
    size: int
    usage: Usage
    finished: bool
    touched: float  # When it was last used, or else last written.
    state: str = RECENT

    @property
    def is_unused(self) -> bool:
        return self.state in (REPLACED, IDLE)

    def delete(self) -> None:
        # What marks it as finished goes first, so that a kill leaves nothing that looks whole.
        for name, _, _ in list_files(self.folder):
            if os.path.basename(name) in (INDEX_FILE, UNPACKED_FILE):
                (self.folder / name).unlink(missing_ok=True)
        remove_folder(self.folder)


def list_corpora(idle_days: float) -> list[CorpusFolder]:
    """Those under TFDS_DATA_DIR, and this machine's own if that is a bucket."""
    roots = [absolute(root) for root in dict.fromkeys(map(str, data_folders()))]
    folders = [
        root / path.name
        for root in roots
        for path in (sorted(root.iterdir()) if root.exists() else [])
        # What a link leads to may be somebody else's.
        if DATASET_NAME.fullmatch(path.name) and not os.path.islink(path)
    ]
    found = [each for each in map(describe, folders) if each.size]
    return [dataclasses.replace(each, state=state_of(each, found, idle_days)) for each in found]


def describe(folder: epath.Path) -> CorpusFolder:
    files, usage = list(list_files(folder)), read_usage(folder)
    finished = any(name.endswith(f"/{INDEX_FILE}") for name, _, _ in files)
    written = max((seconds for _, _, seconds in files), default=time.time())
    touched = usage.last_used if finished and usage.last_used else written
    return CorpusFolder(folder, sum(size for _, size, _ in files), usage, finished, touched)


def state_of(corpus: CorpusFolder, others: list[CorpusFolder], idle_days: float) -> str:
    now, usage = time.time(), corpus.usage
    if now < usage.trained_on_until:
        return TRAINING
    if not corpus.finished and now < corpus.touched + LEASE_SECONDS:
        return PREPARING
    if usage.series and any(
        other.usage.series == usage.series
        and other.folder.name != corpus.folder.name
        and other.usage.first_used > corpus.touched
        for other in others
    ):
        return REPLACED
    return IDLE if now >= corpus.touched + idle_days * DAY else RECENT


def named(corpora: list[CorpusFolder], names: list[str]) -> list[CorpusFolder]:
    """By the folder's name or its whole path."""
    keys = {name.rstrip("/") for name in names}
    chosen = [each for each in corpora if keys & {each.folder.name, str(each.folder)}]
    unknown = keys - {key for each in chosen for key in (each.folder.name, str(each.folder))}
    require(
        not unknown,
        f"There is no prepared corpus {name_some(sorted(unknown))}. `corpora` lists those that "
        "there are.",
    )
    return chosen


def require_idle(corpora: list[CorpusFolder]) -> None:
    busy = [each.folder for each in corpora if each.state in (TRAINING, PREPARING)]
    require(
        not busy,
        f"A job has been working on {name_some(busy)} in the last {LEASE_SECONDS // 60} minutes. "
        "Stop it, and try again after that long.",
    )

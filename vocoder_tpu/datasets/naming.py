"""A prepared corpus's name: a hash of all that it was made from, so a stale one is never found."""

import contextlib
import dataclasses
import os
import re
from collections.abc import Iterable
from pathlib import Path

from vocoder_tpu.audio.mel import MelSpec
from vocoder_tpu.base.parallel import map_ahead
from vocoder_tpu.datasets.corpus import digest
from vocoder_tpu.datasets.folder import FoundFile
from vocoder_tpu.storage.caches import cache_folder
from vocoder_tpu.storage.files import write_whole

DATASET_NAME = re.compile(r"vocoder_(\w+_)?[0-9a-f]{16}")
CHECKOUT = f"{Path(__file__).resolve().parents[2]}/"
VERSION_1_MEL_FIELDS = 8


def dataset_name(label: str, made_from: str) -> str:
    stem = re.sub("[^a-z0-9]+", "_", label.rpartition("/")[2].lower())[:32].strip("_")
    return "_".join(filter(None, ["vocoder", stem, made_from]))


def mel_key(spec: MelSpec) -> str:
    """Fields added since version 1 count only when set, so that earlier corpora are still found."""
    fields = [
        f"{field.name}={getattr(spec, field.name)!r}"
        for number, field in enumerate(dataclasses.fields(spec))
        if number < VERSION_1_MEL_FIELDS or getattr(spec, field.name) != field.default
    ]
    return f"MelSpec({', '.join(fields)})"


def digest_of_files(files: Iterable[FoundFile]) -> str:
    """Of their paths and stamps. Those in the checkout count by their content instead.

    The checkout is unpacked anew on each TPU, and its files then have new times.
    """
    outside, inside = [], []
    for file in files:
        path = os.fspath(file.path)
        if path.startswith(CHECKOUT):
            inside.append(file)
        else:
            outside.append(f"{file.name} {path} {file.stamp}")
    return digest([outside, inside and digest_of_content(inside)])


def digest_of_content(files: list[FoundFile]) -> str:
    """Remembered for as long as their stamps stay the same."""
    memo = cache_folder("digests") / digest([(f.name, str(f.path), f.stamp) for f in files])
    with contextlib.suppress(OSError, ValueError):
        if re.fullmatch("[0-9a-f]{16}", known := memo.read_text()):
            return known

    def content(file: FoundFile) -> tuple[str, str | None]:
        try:
            return file.name, file.digest()
        except OSError:  # It will be skipped and named.
            return file.name, None

    known = digest(list(map_ahead(content, files)))
    with contextlib.suppress(OSError):
        write_whole(memo, known.encode())
    return known

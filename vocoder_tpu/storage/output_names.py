"""Naming an output for each input, so that none overwrites another and a disk takes them all."""

import collections
import os
from collections.abc import Sequence

from vocoder_tpu.base.errors import tell
from vocoder_tpu.storage.files import PathLike

MAX_NAME_BYTES = 255


def distinct_names(inputs_and_stems: Sequence[tuple[PathLike, str]], suffix: str) -> list[str]:
    """STEM and the suffix, or STEM-2 and so on for later inputs with the same stem."""
    # Compared without case, as some disks do.
    taken = {fitted(stem, suffix).casefold() for _, stem in inputs_and_stems}
    counts, names = collections.Counter[str](), []
    for path, stem in inputs_and_stems:
        name = fitted(stem, suffix)
        counts[key := name.casefold()] += 1
        if counts[key] > 1:
            while (name := fitted(stem, f"-{counts[key]}{suffix}")).casefold() in taken:
                counts[key] += 1
            taken.add(name.casefold())
            tell(f"{path} shares its stem with another input, so it becomes {name}.")
        names.append(name)
    return names


def fitted(stem: str, ending: str) -> str:
    """With the stem cut if the name would be too long for a disk."""
    while len(os.fsencode(os.path.basename(stem + ending))) > MAX_NAME_BYTES:
        stem = stem[:-1]
    return stem + ending

"""Choosing the generator's checkpoint in a folder, by the files' names alone.

On the Hub, that saves downloading the others: a repository may hold gigabytes of them.
"""

import fnmatch
import re
from collections.abc import Collection

from vocoder_tpu.base.errors import name_some, require, tell
from vocoder_tpu.convert.family import FAMILIES

# Of two files with one stem, the one with the earlier suffix is taken.
SUFFIXES = (".safetensors", ".pt", ".pth", ".bin", ".ckpt", ".pkl", ".pickle", ".pth.tar")
WITHOUT_SUFFIX = r"(g_\d+|generator[^.]*)"
OTHER_PARTS = r"^\.|^do?_\d|discriminator|optimizer|scheduler|training_args"
STEP = r"\d{3,}"


def weight_files(names: Collection[str]) -> list[str]:
    return sorted(
        name
        for name in names
        if name.endswith(SUFFIXES) or re.fullmatch(WITHOUT_SUFFIX, name)
        if not re.search(OTHER_PARTS, name)
    )


def choose_weights(folder: object, names: Collection[str]) -> str:
    files = weight_files(names)
    require(files, f"{folder} is a folder with no checkpoint in it. Give the generator's file.")
    patterns = ["*generator.*", *(p for each in FAMILIES.all().values() for p in each.file_names)]
    files = [f for f in files if any(fnmatch.fnmatch(f, p) for p in patterns)] or files
    if len({stem_of(name) for name in files}) == 1:
        return min(files, key=lambda name: [not name.endswith(suffix) for suffix in SUFFIXES])
    require(
        len({re.sub(STEP, "#", name, count=1) for name in files}) == 1,
        f"{folder} holds several checkpoints: {name_some(files, 6)}. Give one, as in "
        f"{folder}/{files[0]}.",
    )
    latest = max(files, key=lambda name: int(re.findall(STEP, name)[0]))
    tell(f"Using {latest}, the latest of {len(files)} checkpoints in {folder}.")
    return latest


def stem_of(name: str) -> str:
    """The Hub's libraries save one model as pytorch_model.bin and as model.safetensors."""
    return name.rsplit(".", 1)[0].removeprefix("pytorch_")


def critics_files(name: str) -> set[str]:
    """What the critics that trained with the checkpoint `name` may be called."""
    return {file for each in FAMILIES.all().values() if (file := each().critics_file(name))}

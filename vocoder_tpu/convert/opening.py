"""Opening whatever `MODEL` names: our own formats or another trainer's, here or on the Hub."""

import os
from pathlib import Path
from typing import Any

from etils import epath

from vocoder_tpu.audio.mel import MelSpec
from vocoder_tpu.base.arrays import Params
from vocoder_tpu.formats.model_folder import (
    DESCRIPTION_FILE,
    StoredCritics,
    read_critics,
    read_model_folder,
    read_origin,
)
from vocoder_tpu.formats.stored_model import origin, read_stored, split_choice
from vocoder_tpu.formats.workdir import RECORD_FILE
from vocoder_tpu.models.base import VocoderModel
from vocoder_tpu.models.description import describe_model
from vocoder_tpu.storage.files import PathLike, absolute, is_remote

Opened = tuple[dict[str, Any], dict[str, Any]]  # A description, and a state.

# The Hub's library and the families are imported late: a model folder needs neither.


def open_model(name: PathLike, more_items: tuple[str, ...] = ()) -> Opened:
    """The description, and the folded "model" with those of `more_items` that are stored too."""
    with_critics = "critics" in more_items
    path = locate(name, with_critics)
    if (path / DESCRIPTION_FILE).exists():
        model, params = read_model_folder(path)
        critics = read_critics(path) if with_critics else None
        return opened(model, params, critics, origin(name, read_origin(path).get("step")))
    if is_ours(path) or not holds_checkpoint(path):
        return read_stored(name, more_items)
    return open_checkpoint(name, path, with_critics)


def is_on_hub(name: PathLike) -> bool:
    return os.fspath(name).startswith("hf://")


def is_ours(path: epath.Path) -> bool:
    """A model folder, a workdir or one of its checkpoints."""
    return (path / DESCRIPTION_FILE).exists() or (split_choice(path)[0] / RECORD_FILE).exists()


def locate(name: PathLike, with_critics: bool) -> epath.Path:
    if is_on_hub(name):
        from vocoder_tpu.convert.hub import download

        return download(os.fspath(name), with_critics)
    if is_remote(name):
        return absolute(name)
    # Only the folder is resolved: a download cache links each file to a blob far from its config.
    given = Path(name).expanduser()
    return absolute(given) if given.is_dir() else absolute(given.parent) / given.name


def holds_checkpoint(path: epath.Path) -> bool:
    from vocoder_tpu.convert.folders import weight_files

    return path.exists() and (not path.is_dir() or any(weight_files(names_in(path))))


def names_in(folder: epath.Path) -> list[str]:
    return [file.name for file in folder.iterdir()]


def open_checkpoint(
    name: PathLike,
    path: epath.Path,
    with_critics: bool,
    config: epath.Path | None = None,
    mel: MelSpec | None = None,
) -> Opened:
    """`path` is another trainer's checkpoint, or its folder."""
    from vocoder_tpu.convert.critics import import_critics
    from vocoder_tpu.convert.folders import choose_weights
    from vocoder_tpu.convert.importing import import_checkpoint

    if path.exists() and path.is_dir():
        path = path / choose_weights(name, names_in(path))
    model, params = import_checkpoint(path, config, mel)
    critics = import_critics(path, config) if with_critics else None
    return opened(model, params, critics, origin(name, None))


def opened(
    model: VocoderModel, params: Params, critics: StoredCritics | None, source: dict[str, Any]
) -> Opened:
    description, state = describe_model(model) | source, {"model": params}
    if not critics:
        return description, state
    from vocoder_tpu.models.critics.ensemble import default_critic_fields

    fields, variables = critics
    fields = default_critic_fields() | fields
    return description | {"critics": fields}, state | {"critics": variables}

"""The `import` and `export` commands: choosing a writer, and where it may write."""

import contextlib
import importlib
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

from etils import epath

from vocoder_tpu.audio.mel import MelSpec
from vocoder_tpu.audio.mel_formats import DEFINITIONS
from vocoder_tpu.base.errors import Refusal, require
from vocoder_tpu.convert.config_files import read_config_file
from vocoder_tpu.convert.model_card import write_model_card
from vocoder_tpu.convert.opening import is_on_hub, is_ours, locate, open_checkpoint, open_model
from vocoder_tpu.formats.model_folder import (
    CRITICS_FILE,
    DESCRIPTION_FILE,
    WEIGHTS_FILE,
    Origin,
    write_model_folder,
)
from vocoder_tpu.formats.stored_model import split_choice
from vocoder_tpu.formats.workdir import CHECKPOINTS, RECORD_FILE
from vocoder_tpu.models.description import build_model, with_tuples
from vocoder_tpu.storage.files import PathLike, absolute, is_remote


class Format(NamedTuple):
    module: str  # Imported on use, with the libraries that only it needs.
    writer: str
    file_name: str | None = None  # An example, for a format that is a file and not a folder.


FORMATS = {
    "safetensors": Format("formats.model_folder", "write_model_folder"),
    "torch": Format("convert.torch_export", "export_torch", "generator.pt"),
    "onnx": Format("convert.onnx_export", "export_onnx", "vocoder.onnx"),
    "savedmodel": Format("convert.savedmodel_export", "export_savedmodel"),
}
EXPORT_SUFFIXES = (".pt", ".pth", ".onnx")
MODEL_FILES = (DESCRIPTION_FILE, WEIGHTS_FILE, CRITICS_FILE)


def export(
    model_path: PathLike, format: str, output: PathLike, mel_layout: str | None = None
) -> None:
    require(not mel_layout or format == "onnx", "--mel_layout is only for --format=onnx.")
    chosen = FORMATS[format]
    target = checked_output(output, chosen.file_name)
    require(
        is_on_hub(model_path) or not replaces_source(target, absolute(model_path)),
        f"--output {output} is the model being exported. Choose another name.",
    )
    description, state = open_model(model_path)
    model, origin = build_model(description), public_origin(description)
    write = getattr(importlib.import_module(f"vocoder_tpu.{chosen.module}"), chosen.writer)
    options = {"bands_first": mel_layout == "bands_first"} if mel_layout else {}
    with writing(target):
        write(target, model, state["model"], origin, **options)
        if format == "safetensors":
            write_model_card(target, model, state["model"], origin)


def import_model(
    checkpoint: PathLike,
    output: PathLike,
    config: PathLike | None = None,
    mel_format: str | None = None,
) -> None:
    target, mel = checked_output(output, None), given_mel(mel_format) if mel_format else None
    source = locate(checkpoint, with_critics=True)
    require(
        absolute(source) not in [target, *(target / name for name in MODEL_FILES)],
        f"--output {output} would overwrite {checkpoint}. Choose another folder.",
    )
    if (source / DESCRIPTION_FILE).exists():
        require(
            not config and not mel,
            f"{checkpoint} is a model folder, which needs no --config or --mel_format.",
        )
        description, state = open_model(checkpoint, ("critics",))
    else:
        config_file = absolute(config) if config else None
        description, state = open_checkpoint(checkpoint, source, True, config_file, mel)
    critics = (description["critics"], state["critics"]) if "critics" in state else None
    model, origin = build_model(description), public_origin(description)
    with writing(target):
        write_model_folder(target, model, state["model"], origin, critics)
        write_model_card(target, model, state["model"], origin)


def replaces_source(target: epath.Path, source: epath.Path) -> bool:
    """A checkpoint in another trainer's folder may be the one that opening the folder chose."""
    among_checkpoints = target.parent == source and target.exists() and not is_ours(source)
    return target == source or (among_checkpoints and target.suffix != ".onnx")


def given_mel(name: str) -> MelSpec:
    """A named definition, or a file of the fields in which one differs from the default."""
    if name in DEFINITIONS:
        return DEFINITIONS[name]
    try:
        return MelSpec(**with_tuples(read_config_file(absolute(name))))
    except (OSError, ValueError, TypeError) as error:
        raise Refusal(
            f"--mel_format {name} is none of {', '.join(DEFINITIONS)}, nor a JSON file of a mel "
            f"definition's fields ({str(error).rstrip('.')})."
        ) from None


def public_origin(description: dict[str, Any]) -> Origin:
    """People publish these files, so of a path or a bucket only the model's own name is kept."""
    origin = description["origin"]
    if is_on_hub(origin["model"]):
        return origin
    return origin | {"model": split_choice(locate(origin["model"], False))[0].name}


def checked_output(output: PathLike, file_name: str | None) -> epath.Path:
    require(
        not is_on_hub(output),
        f"--output {output} is on the Hub. Write a folder here, and send it with `hf upload`.",
    )
    target = absolute(output)
    is_folder = target.exists() and target.is_dir()
    is_file = target.exists() and not is_folder
    if file_name:
        require(
            not is_folder and not os.fspath(output).endswith("/"),
            f"--output {output} is a folder, and this format is a file. Try {target / file_name}.",
        )
    else:
        require(
            not is_file,
            f"--output {output} is a file, and this format is a folder. Choose another name.",
        )

    def belongs_to(owner: epath.Path, kind: str) -> str:
        name = file_name or "exported"
        return f"--output {output} would write over the {kind} {owner}. Try {owner / name}."

    if not file_name:
        require(
            (target / DESCRIPTION_FILE).exists() or not is_foreign(target / WEIGHTS_FILE),
            f"--output {output} would overwrite another library's weights. Choose another folder.",
        )
    if target.name in MODEL_FILES:
        owner = target.parent
        require(not (owner / DESCRIPTION_FILE).exists(), belongs_to(owner, "model folder"))
    for folder in (target, *target.parents):
        # A remote path's last two parents are "gs://" and the root, which name no bucket.
        if is_remote(target) and len(folder.parts) < 3:
            break
        if (folder / RECORD_FILE).exists():
            not_an_export = is_file and target.suffix not in EXPORT_SUFFIXES
            among_steps = target.is_relative_to(folder / CHECKPOINTS)
            require(
                not (folder == target or among_steps or not_an_export),
                belongs_to(folder, "workdir"),
            )
    return target


def is_foreign(weights: epath.Path) -> bool:
    """An export that was killed before its description is not: its header has a copy of that."""
    if not weights.exists():
        return False
    with weights.open("rb") as file:
        return b'"__metadata__":{"description"' not in file.read(64)


@contextlib.contextmanager
def writing(target: epath.Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Refusal(f"{target} cannot be written ({error}). Choose another --output.") from None

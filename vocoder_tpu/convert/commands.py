"""The `import` and `export` commands: choosing a writer, and where it may write."""

import contextlib
import importlib
import os
from collections.abc import Iterator
from typing import NamedTuple

from etils import epath

from vocoder_tpu.base.errors import Refusal, require
from vocoder_tpu.convert.importing import import_checkpoint
from vocoder_tpu.formats.model_folder import DESCRIPTION_FILE, WEIGHTS_FILE, write_model_folder
from vocoder_tpu.formats.stored_model import read_model
from vocoder_tpu.formats.workdir import CHECKPOINTS, RECORD_FILE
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
MODEL_FILES = (DESCRIPTION_FILE, WEIGHTS_FILE)


def export(model_path: PathLike, format: str, output: PathLike) -> None:
    require(format in FORMATS, f"--format is {format!r}. Choose from {', '.join(FORMATS)}.")
    chosen = FORMATS[format]
    target = checked_output(output, chosen.file_name)
    require(
        target != absolute(model_path),
        f"--output {output} is the model being exported. Choose another folder.",
    )
    model, params = read_model(model_path)
    write = getattr(importlib.import_module(f"vocoder_tpu.{chosen.module}"), chosen.writer)
    with writing(target):
        write(target, model, params)


def import_model(checkpoint: PathLike, output: PathLike) -> None:
    # Only the folder is resolved: a download cache links each file to a blob far from its config.
    given = epath.Path(checkpoint)
    source, target = absolute(given.parent) / given.name, checked_output(output, None)
    require(
        absolute(source) not in [target / name for name in MODEL_FILES],
        f"--output {output} would overwrite {checkpoint}. Choose another folder.",
    )
    model, params = import_checkpoint(source)
    with writing(target):
        write_model_folder(target, model, params)


def checked_output(output: PathLike, file_name: str | None) -> epath.Path:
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


@contextlib.contextmanager
def writing(target: epath.Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Refusal(f"{target} cannot be written ({error}). Choose another --output.") from None

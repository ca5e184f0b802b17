"""The model folder: folded weights in safetensors, and a JSON file that describes them."""

import json
from typing import Any

import numpy as np
import safetensors.numpy
from etils import epath
from flax import traverse_util

from vocoder_tpu.base.arrays import Params
from vocoder_tpu.base.differences import differences
from vocoder_tpu.base.errors import Refusal, name_some, require
from vocoder_tpu.models.base import VocoderModel
from vocoder_tpu.models.description import build_model, describe_model
from vocoder_tpu.storage.files import write_whole
from vocoder_tpu.storage.versioned import read_json, write_json

FORMAT_VERSION = 1
DESCRIPTION_FILE = "vocoder.json"
WEIGHTS_FILE = "model.safetensors"
CRITICS_FILE = "critics.safetensors"  # Only where a model was imported with its critics.

Origin = dict[str, Any]  # The name of the "model" that a file was made from, and its "step".
StoredCritics = tuple[dict[str, Any], Params]  # A config's `critics` fields, and the variables.


def write_model_folder(
    folder: epath.Path,
    model: VocoderModel,
    params: Params,
    origin: Origin | None = None,
    critics: StoredCritics | None = None,
) -> None:
    if (folder / CRITICS_FILE).exists():  # They are an earlier model's.
        (folder / CRITICS_FILE).unlink()
    # The weights carry a copy, so that files from two models are never taken for a pair.
    write_tree(folder / WEIGHTS_FILE, params, describe_model(model))
    if critics:
        write_tree(folder / CRITICS_FILE, critics[1], critics[0])
    write_description(folder, model, origin)


def write_description(folder: epath.Path, model: VocoderModel, origin: Origin | None) -> None:
    description = describe_model(model) | ({"origin": origin} if origin else {})
    write_json(folder / DESCRIPTION_FILE, description, FORMAT_VERSION)


def write_tree(file: epath.Path, tree: Params, description: dict[str, Any]) -> None:
    flat = traverse_util.flatten_dict(tree, sep=".")
    tensors = {name: np.asarray(value, np.float32, order="C") for name, value in flat.items()}
    write_whole(file, safetensors.numpy.save(tensors, {"description": json.dumps(description)}))


def refuse_lfs_pointer(file: epath.Path, start: bytes) -> None:
    """A clone that was made without Git LFS has a few lines of text for each large file."""
    require(
        not start.startswith(b"version https://git-lfs"),
        f"{file} is a Git LFS pointer, not the weights. Run `git lfs pull` in its repository.",
    )


def read_tree(file: epath.Path) -> tuple[dict[str, Any], Params]:
    content = file.read_bytes()
    refuse_lfs_pointer(file, content)
    tree = traverse_util.unflatten_dict(safetensors.numpy.load(content), sep=".")
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    return json.loads(header["__metadata__"]["description"]), tree


def read_model_folder(folder: epath.Path) -> tuple[VocoderModel, Params]:
    description = read_json(folder / DESCRIPTION_FILE, FORMAT_VERSION)
    try:
        saved, params = read_tree(folder / WEIGHTS_FILE)
        model, saved_with = build_model(description), build_model(saved)
    except (FileNotFoundError, safetensors.SafetensorError, KeyError, TypeError) as error:
        raise Refusal(f"{folder} is not a whole model ({error}). Export it again.") from None
    changes = differences(fixed_settings(model), fixed_settings(saved_with))
    require(
        not changes,
        f"{folder / DESCRIPTION_FILE} does not describe {WEIGHTS_FILE}, in {name_some(changes, 4)} "
        "(described vs trained). Put those values back, or export the model again.",
    )
    return model, params


def read_origin(folder: epath.Path) -> Origin:
    return read_json(folder / DESCRIPTION_FILE, FORMAT_VERSION).get("origin", {})


def read_critics(folder: epath.Path) -> StoredCritics | None:
    file = folder / CRITICS_FILE
    try:
        return read_tree(file) if file.exists() else None
    except (safetensors.SafetensorError, KeyError) as error:
        raise Refusal(f"{file} is damaged ({error}). Import it again, or remove it.") from None


def fixed_settings(model: VocoderModel) -> dict[str, object]:
    """All but the layers' padding, which suits the same weights either way: users may switch it."""
    description = describe_model(model)
    return description | {"model": description["model"] | {"zero_padded": None}}

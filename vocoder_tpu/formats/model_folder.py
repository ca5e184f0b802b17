"""The model folder: folded weights in safetensors, and a JSON file that describes them."""

import json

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


def write_model_folder(folder: epath.Path, model: VocoderModel, params: Params) -> None:
    tensors = {
        name: np.ascontiguousarray(value, np.float32)
        for name, value in traverse_util.flatten_dict(params, sep=".").items()
    }
    description = describe_model(model)
    # The weights carry a copy, so that files from two models are never taken for a pair.
    metadata = {"description": json.dumps(description)}
    write_whole(folder / WEIGHTS_FILE, safetensors.numpy.save(tensors, metadata))
    write_json(folder / DESCRIPTION_FILE, description, FORMAT_VERSION)


def read_model_folder(folder: epath.Path) -> tuple[VocoderModel, Params]:
    description = read_json(folder / DESCRIPTION_FILE, FORMAT_VERSION)
    try:
        content = (folder / WEIGHTS_FILE).read_bytes()
        tensors = safetensors.numpy.load(content)
        model = build_model(description)
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        saved_with = build_model(json.loads(header["__metadata__"]["description"]))
    except (FileNotFoundError, safetensors.SafetensorError, KeyError, TypeError) as error:
        raise Refusal(f"{folder} is not a whole model ({error}). Export it again.") from None
    changes = differences(fixed_settings(model), fixed_settings(saved_with))
    require(
        not changes,
        f"{folder / DESCRIPTION_FILE} does not describe {WEIGHTS_FILE}, in {name_some(changes, 4)} "
        "(described vs trained). Put those values back, or export the model again.",
    )
    return model, traverse_util.unflatten_dict(tensors, sep=".")


def fixed_settings(model: VocoderModel) -> dict[str, object]:
    """All but the layers' padding, which suits the same weights either way: users may switch it."""
    description = describe_model(model)
    return description | {"model": description["model"] | {"zero_padded": None}}

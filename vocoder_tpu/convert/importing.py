"""Reading another trainer's checkpoint: finding its family and its config, and checking both."""

import contextlib
import fnmatch

import numpy as np
from etils import epath
from flax import traverse_util

from vocoder_tpu.base.arrays import Params
from vocoder_tpu.base.errors import Refusal, name_some, require, tell
from vocoder_tpu.convert.config_files import read_config_file
from vocoder_tpu.convert.family import FAMILIES, Checkpoint, Family, most_specific
from vocoder_tpu.convert.tensors import StateDict, fold_gains, folded_shapes, mismatches, to_ours
from vocoder_tpu.convert.weight_files import read_tensors
from vocoder_tpu.models.base import VocoderModel


def import_checkpoint(path: epath.Path) -> tuple[VocoderModel, Params]:
    """The model, and its folded parameters."""
    require(path.exists(), f"{path} does not exist. Give the generator's checkpoint file.")
    require(not path.is_dir(), f"{path} is a folder. Give the generator's checkpoint file in it.")
    family, checkpoint = recognise(path, fold_gains(read_tensors(path)))
    broken = [key for key, value in checkpoint.tensors.items() if not np.isfinite(value).all()]
    require(
        not broken,
        f"{path} has NaN or infinite weights in {name_some(broken, 3)}. Use an earlier checkpoint.",
    )
    config = path.parent / family.config_name
    model = None if is_config_of(family, config) else family.without_config(checkpoint)
    if model:
        expected = f"{family.title} as published. Put the config that it was trained with beside it"
    else:
        require(
            config.exists(),
            f"{config} is missing, and the weights do not hold the geometry or the mel definition. "
            f"Copy the config that {path.name} was trained with there.",
        )
        model = described_model(family, config, checkpoint)
        expected = f"what {config} describes. Put the config that it was trained with there"
    params = read_params(family, checkpoint, model, expected)
    if caveat := family.caveat(model):
        tell(caveat)
    return model, params


def recognise(path: epath.Path, state: StateDict) -> tuple[Family, Checkpoint]:
    found = {}
    for family in FAMILIES.all().values():
        for key in (key for key in state if f".{key}".endswith(f".{family.anchor}")):
            checkpoint = Checkpoint(path, under(key.removesuffix(family.anchor), state, family))
            if family().recognises(checkpoint):
                found[family] = checkpoint
    if chosen := most_specific(found):
        return chosen, found[type(chosen)]
    require(
        not any(key.startswith(("mpd.", "msd.")) for key in state),
        f"{path} holds only critics and optimizers. Import the generator, the g_* file beside it.",
    )
    titles = ", ".join(family.title for family in FAMILIES.all().values())
    raise Refusal(f"{path} holds no generator that this release knows. It imports {titles}.")


def under(prefix: str, state: StateDict, family: type[Family]) -> StateDict:
    inner = {key.removeprefix(prefix): x for key, x in state.items() if key.startswith(prefix)}
    unwanted = {key for pattern in family.ignored for key in fnmatch.filter(inner, pattern)}
    return {key: value for key, value in inner.items() if key not in unwanted}


def is_config_of(family: Family, file: epath.Path) -> bool:
    with contextlib.suppress(ValueError, OSError):
        return family.describes(read_config_file(file))
    return False


def described_model(family: Family, file: epath.Path, checkpoint: Checkpoint) -> VocoderModel:
    try:
        return family.read_config(read_config_file(file), checkpoint)
    except (KeyError, ValueError, TypeError, OSError) as error:
        cause = f"It has no {error}." if isinstance(error, KeyError) else str(error)
        raise Refusal(
            f"{file} does not describe a generator. {cause.rstrip('.')}. Put the "
            f"{family.config_name} that the checkpoint was trained with beside it."
        ) from None


def read_params(
    family: Family, checkpoint: Checkpoint, model: VocoderModel, expected: str
) -> Params:
    state, constants = dict(checkpoint.tensors), family.constants(model)
    for key, value in constants.items():
        found = state.pop(key, value)
        require(
            found.shape == value.shape
            and np.abs(found - value).max() <= 1e-3 * np.abs(value).max(),
            f"{checkpoint.path} ({key} has other values) is not {expected}.",
        )
    places = {path: (family.tensor(path, model), s) for path, s in folded_shapes(model).items()}
    faults = mismatches(state, list(places.values()))
    require(not faults, f"{checkpoint.path} ({faults}) is not {expected}.")
    params = {
        path: to_ours(state[tensor.key], tensor.layout, shape)
        for path, (tensor, shape) in places.items()
    }
    return traverse_util.unflatten_dict(params)

"""Reading another trainer's checkpoint: finding its family and its config, and checking both."""

import collections
import contextlib
import dataclasses
import fnmatch
import re

import numpy as np
from etils import epath
from flax import traverse_util

from vocoder_tpu.audio.mel import MelSpec
from vocoder_tpu.base.arrays import Params
from vocoder_tpu.base.errors import Refusal, name_some, require, tell
from vocoder_tpu.convert.config_files import YAML_SUFFIXES, read_config_file
from vocoder_tpu.convert.family import FAMILIES, Checkpoint, Family, Unsupported, most_specific
from vocoder_tpu.convert.lacking import lacking_architecture
from vocoder_tpu.convert.tensors import StateDict, fold_gains, folded_shapes, mismatches, to_ours
from vocoder_tpu.convert.weight_files import read_tensors
from vocoder_tpu.formats.model_folder import DESCRIPTION_FILE, WEIGHTS_FILE
from vocoder_tpu.models.base import VocoderModel

GIVE_CONFIG = "Put the config that it was trained with beside it, or `import` it with --config"
CONFIG_SUFFIXES = (".json", *YAML_SUFFIXES)
MAX_CONFIG_BYTES = 2**20  # A larger file beside the checkpoint is a manifest or a log.
EMA = re.compile(r"(?<![a-z])ema(?![a-z])", re.IGNORECASE)
OPTIMIZER = re.compile(r"optim(izers?)?(?![a-z])")


def import_checkpoint(
    path: epath.Path, config: epath.Path | None = None, mel: MelSpec | None = None
) -> tuple[VocoderModel, Params]:
    """The model, and its folded parameters. `mel` is for a config that defines none."""
    require(path.exists(), f"{path} does not exist. Give the generator's checkpoint file.")
    require(not config or config.exists(), f"--config {config} does not exist.")
    require(
        path.name != WEIGHTS_FILE or not (path.parent / DESCRIPTION_FILE).exists(),
        f"{path} is part of a model folder. Give the folder, {path.parent}.",
    )
    whole = Checkpoint(path, fold_gains(read_tensors(path)), config_file=config, mel=mel)
    family, checkpoint = recognise(whole)
    broken = [key for key, value in checkpoint.tensors.items() if not np.isfinite(value).all()]
    require(
        not broken,
        f"{path} has NaN or infinite weights in {name_some(broken, 3)}. Use an earlier checkpoint.",
    )
    model, params = read_model(family, checkpoint)
    require(
        mel in (None, model.mel_spec),
        f"{path} comes with its mel definition, {model.mel_spec}. Leave out --mel_format.",
    )
    if caveat := family.caveat(model):
        tell(caveat)
    return model, params


def recognise(whole: Checkpoint) -> tuple[Family, Checkpoint]:
    """The family that wrote it, and the generator's part of it."""
    path, state = whole.path, whole.tensors
    found = collections.defaultdict(list)
    for family in FAMILIES.all().values():
        for key in (key for key in state if f".{key}".endswith(f".{family.anchor}")):
            prefix = key.removesuffix(family.anchor)
            part = dataclasses.replace(whole, tensors=under(prefix, state, family), prefix=prefix)
            # An optimizer's moments may have the very keys of the weights.
            if not OPTIMIZER.search(prefix) and family().recognises(part):
                found[family].append(part)
    lacking = lacking_architecture(state)
    if (chosen := most_specific(found)) and not lacking:
        # A moving average of the weights is saved because it is the better one to listen to.
        first, *others = sorted(found[type(chosen)], key=lambda part: not EMA.search(part.prefix))
        if others:
            tell(f"{path} holds {len(others) + 1} generators. Using that under {first.prefix!r}.")
        return chosen, first
    require(
        lacking or not any(key.startswith(("mpd.", "msd.")) for key in state),
        f"{path} holds only critics and optimizers. Import the generator, the g_* file beside it.",
    )
    what = f"is {lacking}. This release lacks it" if lacking else "holds no generator that is known"
    titles = ", ".join(family.title for family in FAMILIES.all().values())
    raise Refusal(f"{path} {what}. The ones that can be imported: {titles}.")


def under(prefix: str, state: StateDict, family: type[Family]) -> StateDict:
    inner = {key.removeprefix(prefix): x for key, x in state.items() if key.startswith(prefix)}
    unwanted = {key for pattern in family.ignored for key in fnmatch.filter(inner, pattern)}
    return {key: value for key, value in inner.items() if key not in unwanted}


def is_config_of(family: Family, file: epath.Path) -> bool:
    with contextlib.suppress(ValueError, OSError):
        return family.describes(read_config_file(file))
    return False


def read_model(family: Family, checkpoint: Checkpoint) -> tuple[VocoderModel, Params]:
    """By --config, the usual config, the one config nearby that fits, or the weights alone."""
    usual = checkpoint.path.parent / family.config_name
    if checkpoint.config_file or is_config_of(family, usual):
        return read_with(checkpoint.config_file or usual, family, checkpoint)
    published = family.without_config(checkpoint)
    if usual.exists() and not published:
        return read_with(usual, family, checkpoint)
    fitting = {}
    for file in sorted(usual.parent.iterdir()):
        if file.suffix in CONFIG_SUFFIXES and file.stat().length < MAX_CONFIG_BYTES:
            try:
                fitting[file.name] = read_with(file, family, checkpoint)
            except Unsupported:
                raise
            except Refusal:
                continue
    if published and not fitting:
        expected = f"{family.title} as published. {GIVE_CONFIG}"
        params = read_params(family, checkpoint, published, expected)
        tell(
            f"Taking {checkpoint.path.name} for {family.title}, whose mel is {published.mel_spec}."
        )
        return published, params
    require(
        fitting,
        f"{usual} is missing, and the weights do not hold the geometry or the mel definition. "
        f"{GIVE_CONFIG}.",
    )
    require(
        len({model for model, _ in fitting.values()}) == 1,
        f"{name_some(list(fitting))} each fit {checkpoint.path}, and they differ. {GIVE_CONFIG}.",
    )
    name, imported = next(iter(fitting.items()))
    tell(f"Using {name} as the config of {checkpoint.path.name}.")
    return imported


def read_with(file: epath.Path, family: Family, whole: Checkpoint) -> tuple[VocoderModel, Params]:
    model, checkpoint = described(family, file, whole)
    return model, read_params(family, checkpoint, model, f"what {file} describes. {GIVE_CONFIG}")


def described(
    family: Family, file: epath.Path, checkpoint: Checkpoint
) -> tuple[VocoderModel, Checkpoint]:
    """The model that `file` describes, and the checkpoint unpacked for it."""
    try:
        config = read_config_file(file)
        model = family.read_config(config, checkpoint)
        return model, dataclasses.replace(checkpoint, tensors=family.unpacked(checkpoint, config))
    except Unsupported as error:
        raise Unsupported(f"{file} is of a {family.title}, but {error}") from None
    except (LookupError, ValueError, TypeError, AttributeError, ArithmeticError, OSError) as error:
        cause = f"It has no {error}." if isinstance(error, KeyError) else str(error)
        raise Refusal(
            f"{file} does not describe a generator of {family.title}. {cause.rstrip('.')}. "
            f"{GIVE_CONFIG}."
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

"""Writing a checkpoint that a family's own code loads unchanged."""

import collections
import contextlib
import io

import numpy as np
from etils import epath

from vocoder_tpu.base.arrays import Params
from vocoder_tpu.base.errors import Refusal, import_extra, require, tell
from vocoder_tpu.convert.config_files import config_text
from vocoder_tpu.convert.family import FAMILIES, Checkpoint, Family, most_specific
from vocoder_tpu.convert.forms import no_form
from vocoder_tpu.convert.importing import described, is_config_of
from vocoder_tpu.convert.tensors import fold_gains, to_state_dict
from vocoder_tpu.formats.model_folder import Origin
from vocoder_tpu.models.base import VocoderModel
from vocoder_tpu.storage.files import write_whole


def export_torch(
    path: epath.Path, model: VocoderModel, params: Params, origin: Origin | None = None
) -> None:
    family = most_specific(each for each in FAMILIES.all().values() if each().writes(model))
    if family is None:
        raise no_form("no PyTorch code base has its architecture")
    config_file = path.parent / family.config_name
    require(path != config_file, f"{path} is the config's name. Choose another --output.")
    model, params = family.expressible(model, params)
    state = family.packed(to_state_dict(family.tensor, model, params), model)
    state |= family.constants(model)
    config = family.write_config(model)
    # A config that is there may be other checkpoints' too, so it is never replaced.
    in_the_way = config_file.exists() if config else is_config_of(family, config_file)
    if in_the_way:
        require_same_model(family, config_file, Checkpoint(path, fold_gains(state)), model)

    torch = import_extra("torch", "torch")
    tensors = collections.OrderedDict(
        (key, torch.from_numpy(np.array(x, np.float32, order="C"))) for key, x in state.items()
    )
    # PyTorch's place for what is no tensor. A strict load refuses any extra key.
    vars(tensors)["_metadata"] = {"origin": origin}
    content = io.BytesIO()
    # The HiFi-GAN authors pin a PyTorch that is older than the zip format.
    torch.save(family.nested(tensors), content, _use_new_zipfile_serialization=False)
    write_whole(path, content.getvalue())
    if config and not in_the_way:
        write_whole(config_file, config_text(config_file, config))
    if hint := family.loading_hint(model):
        tell(hint)


def require_same_model(
    family: Family, file: epath.Path, checkpoint: Checkpoint, model: VocoderModel
) -> None:
    with contextlib.suppress(Refusal):
        if described(family, file, checkpoint)[0] == model:
            return
    raise Refusal(
        f"{file} does not describe this model, and the checkpoint needs its own config beside it. "
        "Export into another folder, or remove that file."
    )

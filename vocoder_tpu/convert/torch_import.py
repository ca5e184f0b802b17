"""Reading the HiFi-GAN authors' checkpoints and CosyVoice's hift.pt."""

import io
import re
from typing import Any

import numpy as np
from etils import epath
from flax import traverse_util

from vocoder_tpu.base.arrays import Params
from vocoder_tpu.base.errors import Refusal, import_extra, name_some, require, tell
from vocoder_tpu.convert.torch_config import CONFIG_FILE, COSYVOICE, describes_hift, read_config
from vocoder_tpu.convert.torch_names import row_norms, torch_layer, torch_tensors
from vocoder_tpu.models.generator import Generator

StateDict = dict[str, np.ndarray]

# What follows a layer's name, for the gain and for the direction.
WEIGHT_NORM_NAMES = (
    (".weight_g", ".weight_v"),
    (".parametrizations.weight.original0", ".parametrizations.weight.original1"),
)


def import_checkpoint(path: epath.Path) -> tuple[Generator, Params]:
    """The model, and its folded parameters."""
    state = fold_gains(read_state_dict(path))
    broken = [key for key, value in state.items() if not np.isfinite(value).all()]
    require(
        not broken,
        f"{path} has NaN or infinite weights in {name_some(broken, 3)}. Use an earlier checkpoint.",
    )
    config = path.parent / CONFIG_FILE
    is_hift = any(key.startswith("m_source.") for key in state)
    if is_hift and not describes_hift(config):
        model = published_hift(state)
        expected = (
            f"the HiFT of CosyVoice 1 or 2. One of another geometry needs the {CONFIG_FILE} that "
            "`export` writes beside it"
        )
    else:
        require(
            config.exists(),
            f"{config} is missing, and the weights do not hold the geometry or the mel definition. "
            f"Copy the config that {path.name} was trained with there.",
        )
        model = read_config(config)
        expected = f"what {config} describes. Put the config that it was trained with there"

    tensors = torch_tensors(model)
    faults = differences(state, {tensor.key: tensor.shape for tensor in tensors.values()})
    require(not faults, f"{path} ({faults}) is not {expected}.")
    if any((taps - rate) % 2 for taps, rate in zip(model.upsample_kernels, model.upsample_rates)):
        tell(
            "An upsampling kernel exceeds its rate by an odd number, so the authors' code makes a "
            "few samples too many. Here a clip is frames * hop long, and its very end differs."
        )
    params = {
        place: tensor.layer.from_torch(state[tensor.key]) if tensor.layer else state[tensor.key]
        for place, tensor in tensors.items()
    }
    return model, traverse_util.unflatten_dict(params)


def read_state_dict(path: epath.Path) -> StateDict:
    """The generator's tensors, in float32. No code from the file runs."""
    require(path.exists(), f"{path} does not exist. Give the generator's checkpoint file.")
    require(not path.is_dir(), f"{path} is a folder. Give the generator's checkpoint file in it.")
    torch = import_extra("torch", "torch")
    content = io.BytesIO(path.read_bytes())
    try:
        saved = torch.load(content, map_location="cpu", weights_only=True)
    except MemoryError:
        raise
    except Exception as error:  # A damaged pickle can raise almost anything.
        if code := re.search(r"GLOBAL (\S+)", str(error)):
            raise Refusal(
                f"{path} holds code ({code[1]}) as well as weights, and none was run. Get a "
                "checkpoint that holds only the generator's state_dict()."
            ) from None
        raise Refusal(
            f"{path} is cut short, unreadable or not a PyTorch checkpoint of plain weights "
            f"({type(error).__name__}). Download or copy it again."
        ) from None

    saved = saved if isinstance(saved, dict) else {}
    require(
        "generator" in saved or not {"mpd", "msd"} & saved.keys(),
        f"{path} holds only critics and optimizers. Import the generator, the g_* file beside it.",
    )
    if isinstance(saved.get("generator"), dict):
        saved = saved["generator"]
    state = {str(k).removeprefix("module."): v for k, v in saved.items() if torch.is_tensor(v)}
    prefix = "generator." if any(key.startswith("generator.") for key in state) else ""
    require(
        any(key.startswith(f"{prefix}conv_pre.") for key in state),
        f"{path} holds no HiFi-GAN or HiFT generator. Give a checkpoint from the HiFi-GAN "
        "authors' code, or CosyVoice's hift.pt.",
    )
    return {
        key.removeprefix(prefix): value.detach().float().numpy()
        for key, value in state.items()
        if key.startswith(prefix)
    }


def fold_gains(state: StateDict) -> StateDict:
    """A gain without a direction of its size stays, to be reported with the other odd keys."""
    folded = dict(state)
    for gain_name, direction_name in WEIGHT_NORM_NAMES:
        for layer in (key.removesuffix(gain_name) for key in state if key.endswith(gain_name)):
            gain, direction = state[layer + gain_name], state.get(layer + direction_name)
            if direction is not None and gain.shape == (norms := row_norms(direction)).shape:
                with np.errstate(all="ignore"):
                    folded[f"{layer}.weight"] = (direction * (gain / norms)).astype(np.float32)
                del folded[layer + gain_name], folded[layer + direction_name]
    return folded


def published_hift(state: StateDict) -> Generator:
    """The number of stages tells CosyVoice's two rates apart, and the shapes give the widths."""
    model = COSYVOICE[3 if "ups.2.bias" in state else 2]
    biases = {
        field: state.get(f"{torch_layer((layer,), model).name}.bias")
        for field, layer in (("width", "stem"), ("f0_width", "f0_0"))
    }
    widths: dict[str, Any] = {field: b.size for field, b in biases.items() if b is not None}
    return model.clone(**widths)


def differences(state: StateDict, shapes: dict[str, tuple[int, ...]]) -> str:
    faults = {
        "missing": [key for key in shapes if key not in state],
        "left over": [key for key in state if key not in shapes],
        "wrong shape": [
            f"{key} is {state[key].shape}, not {shape}"
            for key, shape in shapes.items()
            if key in state and state[key].shape != shape
        ],
    }
    return "; ".join(f"{kind}: {name_some(keys, 2)}" for kind, keys in faults.items() if keys)

"""Writing a checkpoint that the HiFi-GAN authors' code, or CosyVoice, loads unchanged."""

import contextlib
import dataclasses
import io
import json

import jax
import numpy as np
from etils import epath
from flax import traverse_util

from vocoder_tpu.base.arrays import Params
from vocoder_tpu.base.errors import Refusal, import_extra, require
from vocoder_tpu.convert.torch_config import (
    BRANCHES,
    CONFIG_FILE,
    COSYVOICE,
    HELD_SOURCE_RATE,
    config_for,
    describes_hift,
    read_config,
)
from vocoder_tpu.convert.torch_names import row_norms, torch_tensors
from vocoder_tpu.models.base import VocoderModel
from vocoder_tpu.models.generator import Generator
from vocoder_tpu.models.hifigan import HifiGan
from vocoder_tpu.models.hift import Hift
from vocoder_tpu.storage.files import write_whole

AUTHORS_BANDS = 80  # Written into their first convolution.


def export_torch(path: epath.Path, model: VocoderModel, params: Params) -> None:
    if not isinstance(model, HifiGan | Hift):
        raise Refusal("--format=torch is for HiFi-GAN and HiFT. Use --format=savedmodel.")
    require_expressible(model)
    require(path.name != CONFIG_FILE, f"{path} is the config's name. Choose another --output.")
    generator, params = even_out_upsampling(*fold_scales(model, params))
    if isinstance(generator, HifiGan):
        generator, params = fill_blocks(generator, params)
    config = path.parent / CONFIG_FILE
    write_config = needs_new_config(config, generator)

    torch = import_extra("torch", "torch")
    state = {key: torch.from_numpy(value) for key, value in state_dict(generator, params).items()}
    content = io.BytesIO()
    if isinstance(model, Hift):
        torch.save(state, content)
    else:  # The authors pin a PyTorch that is older than the zip format.
        torch.save({"generator": state}, content, _use_new_zipfile_serialization=False)
    write_whole(path, content.getvalue())
    if write_config:
        write_whole(config, json.dumps(config_for(generator), indent=1).encode() + b"\n")


def require_expressible(model: Generator) -> None:
    def limit(holds: bool, cause: str) -> None:
        require(holds, f"This model has no PyTorch form: {cause}. Use --format=onnx or savedmodel.")

    spec = model.mel_spec
    limit(not spec.centered, "mel.centered is set, and their front end does not centre its frames")
    plain = dataclasses.replace(spec.plain(), pad_mode=spec.pad_mode.replace("constant", "reflect"))
    for name, value in dataclasses.asdict(spec).items():
        theirs = getattr(plain, name)
        limit(value == theirs, f"mel.{name} is not {theirs}, which their front end always uses")
    if isinstance(model, Hift):
        limit(model.block_depth == 2, "model.block_depth is 1, and CosyVoice's blocks have 2")
        limit(
            model.interpolated_phase == (spec.sample_rate != HELD_SOURCE_RATE),
            f"model.interpolated_phase is {model.interpolated_phase} at {spec.sample_rate} Hz, "
            f"and CosyVoice interpolates at every rate but {HELD_SOURCE_RATE}",
        )
        return
    count = BRANCHES[model.block_depth]
    limit(
        all(len(dilations) <= count for dilations in model.block_dilations),
        f"model.block_dilations is {model.block_dilations}, and the authors' block of depth "
        f"{model.block_depth} has only {count}",
    )
    limit(
        spec.bands == AUTHORS_BANDS,
        f"mel.bands is {spec.bands}, and the authors' generator takes only {AUTHORS_BANDS}",
    )


def fold_scales(model: Generator, params: Params) -> tuple[Generator, Params]:
    """The same function, with the scaling of the mel, F0 and the source moved into the weights."""
    folded = dict(params)
    for name in {"stem", "f0_0"} & params.keys():
        kernel = np.asarray(params[name]["kernel"], np.float64) / model.mel_std
        bias = np.asarray(params[name]["bias"]) - model.mel_mean * kernel.sum((0, 1))
        folded[name] = {"kernel": kernel, "bias": bias}
    if isinstance(model, Hift):
        folded["f0_head"] = {name: model.f0_scale * x for name, x in params["f0_head"].items()}
        for name in (name for name in params if name.startswith("source_down_")):
            folded[name] = params[name] | {"kernel": model.source_scale * params[name]["kernel"]}
        model = model.clone(f0_scale=1.0, source_scale=1.0)
    return model.clone(mel_mean=0.0, mel_std=1.0), folded


def even_out_upsampling(model: Generator, params: Params) -> tuple[Generator, Params]:
    """The same function, with each kernel larger than its rate by an even number.

    Otherwise their upsampling makes a position too many. A leading zero tap changes nothing else.
    """
    widened, kernels = dict(params), []
    for stage, (taps, rate) in enumerate(zip(model.upsample_kernels, model.upsample_rates)):
        layer, extra = params[f"upsample_{stage}"], (taps - rate) % 2
        kernel = np.pad(layer["kernel"], [(extra, 0), (0, 0), (0, 0)])
        widened[f"upsample_{stage}"] = layer | {"kernel": kernel}
        kernels.append(taps + extra)
    return model.clone(upsample_kernels=tuple(kernels)), widened


def fill_blocks(model: HifiGan, params: Params) -> tuple[HifiGan, Params]:
    """The same function, with branches of zeros up to the number that the authors' blocks have."""
    count, filled = BRANCHES[model.block_depth], dict(params)
    for name in (name for name in params if name.startswith("block_")):
        idle = jax.tree.map(np.zeros_like, params[name]["conv_0_0"])
        layers = np.ndindex(count, model.block_depth)
        filled[name] = {f"conv_{branch}_{layer}": idle for branch, layer in layers} | params[name]
    dilations = tuple(block + (1,) * (count - len(block)) for block in model.block_dilations)
    return model.clone(block_dilations=dilations), filled


def needs_new_config(file: epath.Path, model: Generator) -> bool:
    """Refuses to replace a config, which other checkpoints may depend on."""
    if model in COSYVOICE.values() and not describes_hift(file):
        return False
    if not file.exists():
        return True
    with contextlib.suppress(Refusal):
        if read_config(file) == model:
            return False
    raise Refusal(
        f"{file} does not describe this model, and the checkpoint needs its own config beside it. "
        "Export into another folder, or remove that file."
    )


def state_dict(model: Generator, params: Params) -> dict[str, np.ndarray]:
    """Weight norm has its older names, which modules of either kind load."""
    flat, state = traverse_util.flatten_dict(params), {}
    for place, tensor in torch_tensors(model).items():
        value = np.asarray(flat[place])
        value = tensor.layer.to_torch(value) if tensor.layer else value
        if tensor.normed:
            state[f"{tensor.key}_g"] = gain = row_norms(value)
            # PyTorch would divide a row of zeros by its norm.
            state[f"{tensor.key}_v"] = np.where(gain > 0, value, 1)
        else:
            state[tensor.key] = value
    return {key: np.array(value, np.float32, order="C") for key, value in state.items()}

"""What the descendants of jik876/hifi-gan share: its key names, its config and its mel."""

import dataclasses
import re
from typing import Any, ClassVar, TypeVar

import numpy as np

from vocoder_tpu.audio.mel import MelSpec
from vocoder_tpu.base.arrays import Params
from vocoder_tpu.base.errors import require
from vocoder_tpu.convert.config_files import Config, read_sizes, write_sizes
from vocoder_tpu.convert.family import Family
from vocoder_tpu.convert.forms import require_mel, with_input_scale
from vocoder_tpu.convert.tensors import ParamPath, Tensor, in_layer, transposed_conv
from vocoder_tpu.models.generator import Generator
from vocoder_tpu.models.hifigan import HifiGan

Trunk = TypeVar("Trunk", bound=Generator)

# Our fields, and their names for them.
MEL_SIZES = {
    "sample_rate": "sampling_rate",
    "fft_size": "n_fft",
    "window_length": "win_size",
    "hop_length": "hop_size",
    "bands": "num_mels",
}
TRUNK_SIZES = {
    "upsample_rates": "upsample_rates",
    "upsample_kernels": "upsample_kernel_sizes",
    "block_kernels": "resblock_kernel_sizes",
    "block_dilations": "resblock_dilation_sizes",
}
AUTHORS_SIZES = TRUNK_SIZES | {"width": "upsample_initial_channel"}
# Coqui renamed one, and SpeechBrain took its generator from there.
COQUI_SIZES = AUTHORS_SIZES | {"upsample_rates": "upsample_factors"}
BRANCHES = {2: 3, 1: 2}  # How many dilations the authors' block of each depth reads.
PERIODS = (2, 3, 5, 7, 11)  # Of the authors' period critics.


class TrunkFamily(Family):
    anchor = "conv_pre.weight"
    ignored: ClassVar[tuple[str, ...]] = ("discriminator.*", "mpd.*", "msd.*")

    def tensor(self, path: ParamPath, model: Any) -> Tensor:
        match numbered(path):
            case ("stem",), []:
                name = "conv_pre"
            case ("head",), []:
                name = "conv_post"
            case ("upsample",), [stage]:
                return in_layer(f"ups.{stage}", path[-1], transposed_conv, normed=True)
            case ("block", kind), [stage, index, branch, layer]:
                block = stage * len(model.block_kernels) + index
                name = f"resblocks.{block}.{branch_layer(kind, layer, model.block_depth)}.{branch}"
            case _:
                raise KeyError(path)
        return in_layer(name, path[-1], normed=True)

    def caveat(self, model: Any) -> str | None:
        if any(dropped_overhangs(model)):
            return (
                "An upsampling kernel exceeds its rate by an odd number, so their code makes a few "
                "samples too many. Here a clip is frames * hop long, and its very end differs."
            )
        return None

    def critics_file(self, name: str) -> str | None:
        return f"do_{name[2:]}" if name.startswith("g_") else None

    def expressible(self, model: Any, params: Params) -> tuple[Any, Params]:
        require_authors_mel(model.mel_spec)
        return plain_trunk(model, params)


def numbered(path: ParamPath) -> tuple[tuple[str, ...], list[int]]:
    """("block_0_1", "conv_2_0", "bias") -> ("block", "conv"), [0, 1, 2, 0]."""
    kinds = tuple(re.sub(r"(_\d+)+$", "", part) for part in path[:-1])
    return kinds, [int(number) for number in re.findall(r"_(\d+)", "/".join(path[:-1]))]


def branch_layer(kind: str, layer: int, depth: int) -> str:
    return {"conv": "convs", "snake": "activations"}[kind] + (str(layer + 1) if depth == 2 else "")


def within(module: str, tensor: Tensor) -> Tensor:
    """For code that wraps each layer in a module of its own."""
    layer, leaf = tensor.key.rsplit(".", 1)
    return tensor._replace(key=f"{layer}.{module}.{leaf}")


def read_blocks(sizes: dict[str, Any], resblock: object) -> dict[str, Any]:
    """`sizes`, with the depth and the dilations of the authors' block of type "1" or "2"."""
    depth = 2 if str(resblock) == "1" else 1
    count, dilations = BRANCHES[depth], sizes["block_dilations"]
    require(
        all(len(block) >= count for block in dilations),
        f"resblock {resblock} needs {count} dilations in each block.",
    )
    return sizes | {"block_depth": depth, "block_dilations": tuple(b[:count] for b in dilations)}


def read_mel(config: Config) -> MelSpec:
    sizes = read_sizes(config, MEL_SIZES)
    top = sizes["sample_rate"] / 2 if config["fmax"] is None else config["fmax"]
    return MelSpec(**sizes, min_hz=float(config["fmin"]), max_hz=float(top))


def write_mel(spec: MelSpec) -> Config:
    return write_sizes(spec, MEL_SIZES) | {"fmin": spec.min_hz, "fmax": spec.max_hz}


def write_authors_config(model: Generator) -> Config:
    return {
        "resblock": "1" if model.block_depth == 2 else "2",
        **write_sizes(model, AUTHORS_SIZES),
        **write_mel(model.mel_spec),
        "seed": 1234,  # Their inference script reads it.
    }


def require_authors_mel(spec: MelSpec) -> None:
    pad_mode = spec.pad_mode.replace("constant", "reflect")
    require_mel(spec, dataclasses.replace(spec.plain(), centered=False, pad_mode=pad_mode))


def with_overhang(model: HifiGan) -> HifiGan:
    return model.clone(keeps_overhang=any(model.overhangs))


def dropped_overhangs(model: Generator) -> list[int]:
    """For each stage, how many positions PyTorch makes and this model does not."""
    kept = isinstance(model, HifiGan) and model.keeps_overhang
    return [0 if kept else overhang for overhang in model.overhangs]


def plain_trunk(model: Trunk, params: Params) -> tuple[Trunk, Params]:
    """The same function, of an unscaled mel, with upsampling of the lengths that PyTorch's makes.

    A leading tap of zeros removes an overhang, and changes nothing else.
    """
    plain, kernels = params | {"stem": with_input_scale(params["stem"], model)}, []
    for stage, (taps, extra) in enumerate(zip(model.upsample_kernels, dropped_overhangs(model))):
        layer = params[f"upsample_{stage}"]
        kernel = np.pad(layer["kernel"], [(extra, 0), (0, 0), (0, 0)])
        plain[f"upsample_{stage}"] = layer | {"kernel": kernel}
        kernels.append(taps + extra)
    return model.clone(upsample_kernels=tuple(kernels), mel_mean=0.0, mel_std=1.0), plain

"""The names and layouts of weights in the HiFi-GAN authors' code and in CosyVoice.

Import and export both read this one table.
"""

import re
from typing import NamedTuple

import jax
import numpy as np
from flax import traverse_util

from vocoder_tpu.models.generator import Generator


class TorchLayer(NamedTuple):
    name: str
    axes: tuple[int, ...]  # PyTorch's kernel is ours with its axes in this order.

    def to_torch(self, kernel: np.ndarray) -> np.ndarray:
        ordered = kernel.transpose(self.axes)
        return ordered[..., 0] if self.name in LINEAR_LAYERS else ordered

    def from_torch(self, weight: np.ndarray) -> np.ndarray:
        ordered = weight[..., None] if self.name in LINEAR_LAYERS else weight
        return ordered.transpose(np.argsort(self.axes))


LINEAR_LAYERS = ("m_source.l_linear", "f0_predictor.classifier")
CONV_AXES, TRANSPOSED_AXES = (2, 1, 0), (1, 2, 0)


def torch_layer(path: tuple[str, ...], model: Generator) -> TorchLayer:
    """Where the layer at `path` in our parameters is in a PyTorch state dict."""
    kinds = tuple(re.sub(r"(_\d+)+$", "", part) for part in path)
    numbers = [int(number) for number in re.findall(r"_(\d+)", "/".join(path))]
    match kinds, numbers:
        case ("stem",), []:
            name = "conv_pre"
        case ("head",), []:
            name = "conv_post"
        case ("upsample",), [stage]:
            return TorchLayer(f"ups.{stage}", TRANSPOSED_AXES)
        case ("block", kind), [stage, index, branch, layer]:
            block = stage * len(model.block_kernels) + index
            name = f"resblocks.{block}.{branch_layer(kind, layer, model.block_depth)}.{branch}"
        case ("source_block", kind), [stage, branch, layer]:
            name = f"source_resblocks.{stage}.{branch_layer(kind, layer, 2)}.{branch}"
        case ("source_down",), [stage]:
            name = f"source_downs.{stage}"
        case ("source_mix",), []:
            name = "m_source.l_linear"
        case ("f0",), [layer]:
            name = f"f0_predictor.condnet.{2 * layer}"
        case ("f0_head",), []:
            name = "f0_predictor.classifier"
        case _:
            raise KeyError(path)
    return TorchLayer(name, CONV_AXES)


def branch_layer(kind: str, layer: int, depth: int) -> str:
    return {"conv": "convs", "snake": "activations"}[kind] + (str(layer + 1) if depth == 2 else "")


class TorchTensor(NamedTuple):
    """One of our folded parameters, as a PyTorch state dict holds it."""

    key: str
    shape: tuple[int, ...]
    layer: TorchLayer | None  # For a kernel, whose layout differs.
    normed: bool  # Their modules keep it as a gain and a direction.


def torch_tensors(model: Generator) -> dict[tuple[str, ...], TorchTensor]:
    """Every folded parameter of `model`, by its path."""
    shapes = traverse_util.flatten_dict(jax.eval_shape(model.initial_params, jax.random.key(0)))
    tensors = {}
    for path, leaf in shapes.items():
        layer = torch_layer(path[:-1], model)
        if path[-1] == "kernel":
            shape = layer.to_torch(np.broadcast_to(0, leaf.shape)).shape
            normed = (*path[:-1], "gain") in shapes
            tensors[path] = TorchTensor(f"{layer.name}.weight", shape, layer, normed)
        elif path[-1] != "gain":
            tensors[path] = TorchTensor(f"{layer.name}.{path[-1]}", leaf.shape, None, False)
    return tensors


def row_norms(weight: np.ndarray) -> np.ndarray:
    """PyTorch's weight norm has a gain for each index of the first axis, whatever that axis is."""
    axes = tuple(range(1, weight.ndim))
    return np.sqrt(np.square(weight, dtype=np.float64).sum(axes, keepdims=True))

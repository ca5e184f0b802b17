"""Moving weights between our tree of parameters and a flat state dict, by a family's one table."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import traverse_util

from vocoder_tpu.base.arrays import Params
from vocoder_tpu.base.errors import name_some
from vocoder_tpu.models.base import VocoderModel

StateDict = dict[str, np.ndarray]
ParamPath = tuple[str, ...]
# From our array to theirs. It may only move values, or drop zeros: the way back is derived.
Layout = Callable[[np.ndarray], np.ndarray]

# What follows a layer's name, for the gain and for the direction.
WEIGHT_NORM_NAMES = (
    (".weight_g", ".weight_v"),
    (".parametrizations.weight.original0", ".parametrizations.weight.original1"),
)


def conv(kernel: np.ndarray) -> np.ndarray:
    """(taps, in, out) -> PyTorch's (out, in, taps)."""
    return kernel.transpose(2, 1, 0)


def transposed_conv(kernel: np.ndarray) -> np.ndarray:
    """(taps, in, out) -> PyTorch's (in, out, taps)."""
    return kernel.transpose(1, 2, 0)


def linear(kernel: np.ndarray) -> np.ndarray:
    """(in, out), or (1, in, out) -> PyTorch's (out, in)."""
    return kernel.reshape(kernel.shape[-2:]).T


class Tensor(NamedTuple):
    """One of our folded parameters, as their state dict holds it."""

    key: str
    layout: Layout = np.asarray
    normed: bool = False  # Their module keeps it as a gain and a direction.


Table = Callable[[ParamPath, Any], Tensor]


def in_layer(name: str, leaf: str, layout: Layout = conv, normed: bool = False) -> Tensor:
    """The "kernel", "bias" or other `leaf` of the PyTorch layer called `name`."""
    if leaf == "kernel":
        return Tensor(f"{name}.weight", layout, normed)
    return Tensor(f"{name}.{leaf}")


def folded_shapes(model: VocoderModel) -> dict[ParamPath, tuple[int, ...]]:
    shapes = traverse_util.flatten_dict(jax.eval_shape(model.initial_params, jax.random.key(0)))
    return {path: leaf.shape for path, leaf in shapes.items() if path[-1] != "gain"}


def to_ours(value: np.ndarray, layout: Layout, shape: tuple[int, ...]) -> np.ndarray:
    ours = np.zeros(shape, np.float32)
    ours.reshape(-1)[layout(np.arange(ours.size).reshape(shape))] = value
    return ours


def mismatches(state: StateDict, places: list[tuple[Tensor, tuple[int, ...]]]) -> str:
    """What keeps `state` from being those tensors, whose shapes are given as ours."""
    shapes = {each.key: each.layout(np.broadcast_to(False, s)).shape for each, s in places}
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


def to_state_dict(table: Table, model: VocoderModel, params: Params) -> StateDict:
    """Weight norm has its older names, which modules of either kind load."""
    state = {}
    for path, ours in traverse_util.flatten_dict(params).items():
        tensor = table(path, model)
        value = tensor.layout(np.asarray(ours))
        if tensor.normed:
            state[f"{tensor.key}_g"] = gain = row_norms(value)
            # PyTorch would divide a row of zeros by its norm.
            state[f"{tensor.key}_v"] = np.where(gain > 0, value, 1)
        else:
            state[tensor.key] = value
    return state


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


def row_norms(weight: np.ndarray) -> np.ndarray:
    """PyTorch's weight norm has a gain for each index of the first axis, whatever that axis is."""
    axes = tuple(range(1, weight.ndim))
    return np.sqrt(np.square(weight, dtype=np.float64).sum(axes, keepdims=True))

"""The critics in the HiFi-GAN authors' `do_*` files, as a GAN task's state holds them."""

from typing import Any

import jax
import numpy as np
from flax import traverse_util

from vocoder_tpu.base.arrays import Params
from vocoder_tpu.convert.tensors import ParamPath, StateDict, Tensor, conv, mismatches, to_ours
from vocoder_tpu.layers.norms import unfold_weight_norm
from vocoder_tpu.models.critics.ensemble import build_critics

PERIODS = (2, 3, 5, 7, 11)
FIELDS = {"periods": PERIODS, "last_period_stride": 1, "torch_period_padding": True, "scales": 3}
WIDEST = "mpd.discriminators.0.convs.4.bias"


def read_critics(state: StateDict) -> tuple[dict[str, Any], Params] | None:
    """A config's `critics` fields and the variables, unless a fork has changed the critics."""
    if WIDEST not in state:
        return None
    fields = FIELDS | {"width": state[WIDEST].size}
    like = jax.eval_shape(build_critics(fields).init, jax.random.key(0), np.zeros((1, 16), "f"))
    spectral = traverse_util.flatten_dict(like["spectral"])
    places = {
        path: (tensor(path, (*path[:-1], "u") in spectral), leaf.shape)
        for path, leaf in (traverse_util.flatten_dict(like["params"]) | spectral).items()
        if path[-1] not in ("gain", "sigma")
    }
    theirs = {k: x for k, x in state.items() if k.startswith(("mpd.", "msd."))}
    # The other singular vector of a spectral norm, which each step finds anew from `u`.
    lefts = {key: theirs.pop(key) for key in list(theirs) if key.endswith(".weight_v")}
    if mismatches(theirs, list(places.values())):
        return None
    ours = {path: to_ours(theirs[t.key], t.layout, shape) for path, (t, shape) in places.items()}
    for *layer, leaf in spectral:
        name, path = layer_name(*layer), (*layer, leaf)
        u, matrix = theirs[f"{name}.weight_u"], theirs[f"{name}.weight_orig"]
        sigma = u @ matrix.reshape(len(u), -1) @ lefts[f"{name}.weight_v"]
        spectral[path] = ours.pop(path) if leaf == "u" else np.asarray(sigma)
    params = unfold_weight_norm(traverse_util.unflatten_dict(ours), like["params"])
    return fields, {
        "params": jax.device_get(params),
        "spectral": traverse_util.unflatten_dict(spectral),
    }


def layer_name(critic: str, layer: str) -> str:
    kind, number = critic.split("_")
    owner, index = ("mpd", PERIODS.index(int(number))) if kind == "period" else ("msd", number)
    inner = "conv_post" if layer == "head" else layer.replace("conv_", "convs.")
    return f"{owner}.discriminators.{index}.{inner}"


def tensor(path: ParamPath, spectral: bool) -> Tensor:
    name = layer_name(*path[:-1])
    if path[-1] != "kernel":
        return Tensor(f"{name}.{'weight_u' if path[-1] == 'u' else 'bias'}")
    if name.startswith("mpd."):  # Their convolutions there are 2-D, and one column wide.
        return Tensor(f"{name}.weight", lambda kernel: conv(kernel)[..., None])
    return Tensor(f"{name}.weight_orig" if spectral else f"{name}.weight", conv)

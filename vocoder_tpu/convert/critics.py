"""The critics that HiFi-GAN's and BigVGAN's trainers save, as a GAN task's state holds them."""

from typing import Any

import jax
import numpy as np
from etils import epath
from flax import traverse_util

from vocoder_tpu.base.arrays import Params
from vocoder_tpu.base.errors import Refusal, require, tell
from vocoder_tpu.convert.family import FAMILIES, Checkpoint
from vocoder_tpu.convert.folders import critics_files
from vocoder_tpu.convert.tensors import (
    ParamPath,
    StateDict,
    Tensor,
    conv,
    fold_gains,
    mismatches,
    to_ours,
)
from vocoder_tpu.convert.weight_files import read_tensors
from vocoder_tpu.formats.model_folder import StoredCritics
from vocoder_tpu.layers.norms import unfold_weight_norm
from vocoder_tpu.models.critics.ensemble import build_critics

# What all their period critics have in common.
SHARED_FIELDS = {"last_period_stride": 1, "torch_period_padding": True}
WIDEST = "mpd.discriminators.0.convs.4.bias"  # Its size is the critics' `width`.
# Their module for each kind of ours. BigVGAN calls its CQT critics "mrd" too.
MODULES = {"period": "mpd", "scale": "msd", "spectrogram": "mrd", "cqt": "mrd"}


def import_critics(generator: epath.Path, config: epath.Path | None) -> StoredCritics | None:
    """Those saved beside the checkpoint `generator`, which is of use without them too."""
    for file in (generator.parent / name for name in sorted(critics_files(generator.name))):
        if file.exists():
            try:
                tensors = fold_gains(read_tensors(file))
                critics = convert_critics(Checkpoint(file, tensors, config_file=config))
            except Refusal as cause:
                tell(f"The critics were left out, so a fine-tune starts fresh ones. {cause}")
                continue
            tell(f"Took the critics from {file.name}, for fine-tuning.")
            return critics
    return None


def convert_critics(saved: Checkpoint) -> StoredCritics:
    # The rest are optimizers, and the CQT's fixed filters.
    state = {k: x for k, x in saved.tensors.items() if k[:3] in MODULES.values() and "conv" in k}
    finite = all(np.isfinite(x).all() for x in state.values())
    require(finite, f"{saved.path} has NaN or infinite weights.")
    for family in FAMILIES.all().values():
        if WIDEST in state and (own := family().critic_fields(saved)):
            fields = SHARED_FIELDS | own | {"width": state[WIDEST].size}
            if variables := read_variables(fields, state):
                return fields, variables
    raise Refusal(f"Those in {saved.path} are of another design.")


def read_variables(fields: dict[str, Any], state: StateDict) -> Params | None:
    """None unless `state` is the critics that `fields` describe."""
    like = jax.eval_shape(build_critics(fields).init, jax.random.key(0), np.zeros((1, 4096), "f"))
    spectral, periods = traverse_util.flatten_dict(like.get("spectral", {})), fields["periods"]
    places = {
        path: (tensor(path, periods, (*path[:-1], "u") in spectral), leaf.shape)
        for path, leaf in (traverse_util.flatten_dict(like["params"]) | spectral).items()
        if path[-1] not in ("gain", "sigma")
    }
    # A spectral norm's "weight_v" is its other singular vector, which each step finds from `u`.
    kept = {key: x for key, x in state.items() if not key.endswith(".weight_v")}
    if mismatches(kept, list(places.values())):
        return None
    ours = {path: to_ours(state[t.key], t.layout, shape) for path, (t, shape) in places.items()}
    for path in spectral:
        name = layer_name(path, periods)
        u, matrix, v = (state[f"{name}.weight_{part}"] for part in ("u", "orig", "v"))
        sigma = u @ matrix.reshape(len(u), -1) @ v
        spectral[path] = ours.pop(path) if path[-1] == "u" else np.asarray(sigma)
    params = unfold_weight_norm(traverse_util.unflatten_dict(ours), like["params"])
    norms = {"spectral": traverse_util.unflatten_dict(spectral)} if spectral else {}
    return {"params": jax.device_get(params), **norms}


def layer_name(path: ParamPath, periods: tuple[int, ...]) -> str:
    kind, number = path[0].split("_")
    index = periods.index(int(number)) if kind == "period" else number
    inner = path[1].replace("conv_", "convs.").replace("octave_", "conv_pres.")
    return f"{MODULES[kind]}.discriminators.{index}.{inner.replace('head', 'conv_post')}"


def tensor(path: ParamPath, periods: tuple[int, ...], spectral: bool) -> Tensor:
    name = layer_name(path, periods)
    if path[-1] != "kernel":
        return Tensor(f"{name}.{'weight_u' if path[-1] == 'u' else 'bias'}")
    layout = conv if name.startswith("msd.") else in_two_dimensions
    return Tensor(f"{name}.weight_orig" if spectral else f"{name}.weight", layout)


def in_two_dimensions(kernel: np.ndarray) -> np.ndarray:
    """(*taps, in, out) -> PyTorch's (out, in, height, width). A period critic's width is 1."""
    return kernel.reshape(len(kernel), -1, *kernel.shape[-2:]).transpose(3, 2, 0, 1)

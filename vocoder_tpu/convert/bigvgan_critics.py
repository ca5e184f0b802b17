"""The critics that BigVGAN's authors publish beside a generator, as a GAN task's state holds them.

Weights do not show a critic's period or hop, so those are taken to be the published ones.
"""

from typing import Any

import jax
import numpy as np
from flax import traverse_util

from vocoder_tpu.base.arrays import Params
from vocoder_tpu.convert.authors_critics import PERIODS, WIDEST
from vocoder_tpu.convert.tensors import ParamPath, StateDict, Tensor, in_layer, mismatches, to_ours
from vocoder_tpu.layers.norms import unfold_weight_norm
from vocoder_tpu.models.critics.ensemble import build_critics

SHARED = {"periods": PERIODS, "last_period_stride": 1, "torch_period_padding": True}
VERSION_1 = {
    "resolutions": ((1024, 120, 600), (2048, 240, 1200), (512, 50, 240)),
    "bigvgan_spectrograms": True,
}
VERSION_2 = {"cqt_resolutions": ((512, 9, 24), (256, 9, 36), (256, 9, 48))}


def read_critics(state: StateDict) -> tuple[dict[str, Any], Params] | None:
    """A config's `critics` fields and the variables, unless the critics are of another design."""
    if WIDEST not in state:
        return None
    version = VERSION_2 if "mrd.discriminators.0.conv_pres.0.bias" in state else VERSION_1
    fields = SHARED | version | {"width": state[WIDEST].size}
    like = jax.eval_shape(build_critics(fields).init, jax.random.key(0), np.zeros((1, 2048), "f"))
    places = {
        path: (tensor(path), leaf.shape)
        for path, leaf in traverse_util.flatten_dict(like["params"]).items()
        if path[-1] != "gain"
    }
    # The rest are optimizers, and the CQT's fixed filters.
    theirs = {k: x for k, x in state.items() if k.startswith(("mpd.", "mrd.")) and "conv" in k}
    if mismatches(theirs, list(places.values())):
        return None
    ours = {path: to_ours(theirs[t.key], t.layout, shape) for path, (t, shape) in places.items()}
    params = unfold_weight_norm(traverse_util.unflatten_dict(ours), like["params"])
    return fields, {"params": jax.device_get(params)}


def tensor(path: ParamPath) -> Tensor:
    critic, layer, leaf = path
    kind, number = critic.split("_")
    owner, index = ("mpd", PERIODS.index(int(number))) if kind == "period" else ("mrd", number)
    inner = layer.replace("conv_", "convs.").replace("octave_", "conv_pres.")
    name = f"{owner}.discriminators.{index}.{inner.replace('head', 'conv_post')}"
    return in_layer(name, leaf, in_two_dimensions)


def in_two_dimensions(kernel: np.ndarray) -> np.ndarray:
    """(*taps, in, out) -> PyTorch's (out, in, height, width). A period critic's width is 1."""
    return kernel.reshape(len(kernel), -1, *kernel.shape[-2:]).transpose(3, 2, 0, 1)

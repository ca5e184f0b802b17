"""The cases in parity/, with their weights under our names."""

from pathlib import Path

import jax
import numpy as np
from flax import traverse_util

from tests.parity import weights
from vocoder_tpu.audio.mel import MelSpec
from vocoder_tpu.convert.trunk import TrunkFamily
from vocoder_tpu.models.hifigan import HifiGan
from vocoder_tpu.models.hift import Hift
from vocoder_tpu.models.wavegru import WaveGru

FOLDER = Path(__file__).parent / "parity"
MEL_24K = MelSpec(24000, 1920, 1920, 480)
MEL_WAVEGRU = MelSpec(24000, 2048, 1200, 300, max_hz=12000, centered=True)
MODELS = {
    "hifigan_v1": HifiGan(),
    "hifigan_v2": HifiGan(width=128),
    "hifigan_v3": HifiGan(
        width=256,
        upsample_rates=(8, 8, 4),
        upsample_kernels=(16, 16, 8),
        block_kernels=(3, 5, 7),
        block_dilations=((1, 2), (2, 6), (3, 12)),
        block_depth=1,
    ),
    "hift_22k": Hift(),
    "hift_24k": Hift(
        mel_spec=MEL_24K,
        upsample_rates=(8, 5, 3),
        upsample_kernels=(16, 11, 7),
        source_kernels=(7, 7, 11),
        interpolated_phase=True,
    ),
    "wavegru": WaveGru(mel_spec=MEL_WAVEGRU),
}


def arrays(case):
    return dict(np.load(FOLDER / f"{case}.npz"))


def tensors(case):
    return weights.load(FOLDER / f"{case}.json")


def assert_close(actual, expected, share_of_peak=1e-4):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(
        actual, expected, rtol=0, atol=share_of_peak * np.abs(expected).max()
    )


def decibels(expected, actual):
    return 10 * np.log10(np.sum(expected**2) / (np.sum((expected - actual) ** 2) + 1e-20))


def pax_conv(source, name):
    layer = {"kernel": source[f"{name}.conv.weight"], "bias": source[f"{name}.conv.bias"]}
    return layer | ({"gain": source[f"{name}.g"]} if f"{name}.g" in source else {})


def hifigan_params(case):
    """Not yet folded."""
    model, source, params = MODELS[case], tensors(case), {}
    shapes = jax.eval_shape(model.initial_params, jax.random.key(0))
    for path in {leaf[:-1] for leaf in traverse_util.flatten_dict(shapes)}:
        name = TrunkFamily().tensor((*path, "bias"), model).key.removesuffix(".bias")
        if name.startswith("ups."):
            layer = pax_conv(source, f"{name}.modules.0")
            layer["kernel"] = layer["kernel"][::-1].swapaxes(1, 2)
            layer["gain"] = layer["gain"].swapaxes(1, 2)
        else:
            layer = pax_conv(source, name)
        params[path] = layer
    return traverse_util.unflatten_dict(params)


def wavegru_params():
    source = tensors("wavegru")
    conditioner = {}

    def add(conv, norm, prefix, index):
        conditioner[conv] = {"kernel": source[f"upsample.{prefix}.modules.{index}.weight"]}
        conditioner[norm] = {
            "scale": source[f"upsample.{prefix}.modules.{index + 1}.scale"],
            "bias": source[f"upsample.{prefix}.modules.{index + 1}.offset"],
        }

    add("stem", "stem_norm", "input_conv", 0)
    for i in range(5):
        add(f"dilated_{i}", f"dilated_norm_{i}", f"dilated_convs.{i}", 0)
        add(f"mix_{i}", f"mix_norm_{i}", f"dilated_convs.{i}", 3)
    for i in range(3):
        add(f"upsample_{i}", f"upsample_norm_{i}", f"up_blocks.{i}", 1)

    def affine(name, columns=slice(None)):
        return {
            "kernel": source[f"{name}.weight"][:, columns],
            "bias": source[f"{name}.bias"][columns],
        }

    return {
        "conditioner": conditioner,
        "embedding": source["embed.weight"],
        "update": affine("rnn.xh_zr_fc", slice(512)),
        "reset": affine("rnn.xh_zr_fc", slice(512, None)),
        "candidate": affine("rnn.xh_h_fc"),
        "hidden": affine("o1"),
        "logits": affine("o2"),
    }

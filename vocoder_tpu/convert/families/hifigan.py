"""The HiFi-GAN authors' `g_*` and `generator_*` files."""

from typing import Any

import jax
import numpy as np

from vocoder_tpu.base.arrays import Params
from vocoder_tpu.convert.config_files import Config, read_sizes
from vocoder_tpu.convert.family import FAMILIES, Checkpoint
from vocoder_tpu.convert.forms import require_form
from vocoder_tpu.convert.trunk import (
    AUTHORS_SIZES,
    BRANCHES,
    PERIODS,
    TrunkFamily,
    read_blocks,
    read_mel,
    with_overhang,
    write_authors_config,
)
from vocoder_tpu.models.base import VocoderModel
from vocoder_tpu.models.hifigan import HifiGan

AUTHORS_BANDS = 80  # Written into their first convolution.
REFLECTS = "model.reflection_padded is set, and their layers pad with zeros"


@FAMILIES.register("hifigan")
class AuthorsHifiGan(TrunkFamily):
    title = "HiFi-GAN (jik876/hifi-gan)"

    def recognises(self, checkpoint: Checkpoint) -> bool:
        return (
            "ups.0.bias" in checkpoint.tensors
            and "f0_predictor.classifier.weight" not in checkpoint.tensors
        )

    def read_config(self, config: Config, checkpoint: Checkpoint) -> HifiGan:
        sizes = read_blocks(read_sizes(config, AUTHORS_SIZES), config["resblock"])
        padded = bool(config.get("zero_padded", True))
        return with_overhang(HifiGan(mel_spec=read_mel(config), **sizes, zero_padded=padded))

    def critic_fields(self, critics: Checkpoint) -> dict[str, Any]:
        return {"periods": PERIODS, "scales": 3, "torch_scale_padding": True}

    def writes(self, model: VocoderModel) -> bool:
        return type(model) is HifiGan

    def expressible(self, model: HifiGan, params: Params) -> tuple[HifiGan, Params]:
        count = BRANCHES[model.block_depth]
        require_form(
            all(len(dilations) <= count for dilations in model.block_dilations),
            f"model.block_dilations is {model.block_dilations}, and the authors' block of depth "
            f"{model.block_depth} has only {count}",
        )
        require_form(not model.band_means, "model.band_means is set, and model.block_depth is 1")
        require_form(not model.reflects, REFLECTS)
        return fill_blocks(*super().expressible(model, params))

    def write_config(self, model: HifiGan) -> Config:
        # Their code ignores this key, and an import restores it.
        return write_authors_config(model) | {"zero_padded": model.zero_padded}

    def nested(self, state: dict[str, Any]) -> dict[str, Any]:
        return {"generator": state}

    def loading_hint(self, model: HifiGan) -> str | None:
        if model.mel_spec.bands == AUTHORS_BANDS:
            return None
        return (
            f"The authors' generator takes only {AUTHORS_BANDS} bands. Coqui's HifiganGenerator "
            'loads the file\'s "generator" entry.'
        )


def fill_blocks(model: HifiGan, params: Params) -> tuple[HifiGan, Params]:
    """The same function, with branches of zeros up to the number that the authors' blocks have."""
    count, filled = BRANCHES[model.block_depth], dict(params)
    for name in (name for name in params if name.startswith("block_")):
        idle = jax.tree.map(np.zeros_like, params[name]["conv_0_0"])
        layers = np.ndindex(count, model.block_depth)
        filled[name] = {f"conv_{branch}_{layer}": idle for branch, layer in layers} | params[name]
    dilations = tuple(block + (1,) * (count - len(block)) for block in model.block_dilations)
    return model.clone(block_dilations=dilations), filled

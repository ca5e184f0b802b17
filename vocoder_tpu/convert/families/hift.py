"""The hift.pt of CosyVoice 1 and 2."""

from typing import Any

from vocoder_tpu.audio.mel import MelSpec
from vocoder_tpu.base.arrays import Params
from vocoder_tpu.base.errors import require
from vocoder_tpu.convert.config_files import Config, read_sizes, whole_numbers, write_sizes
from vocoder_tpu.convert.family import FAMILIES, Checkpoint, require_defaults
from vocoder_tpu.convert.forms import require_form, with_input_scale
from vocoder_tpu.convert.tensors import ParamPath, Tensor, in_layer, linear
from vocoder_tpu.convert.trunk import (
    TRUNK_SIZES,
    TrunkFamily,
    branch_layer,
    numbered,
    read_mel,
    write_mel,
)
from vocoder_tpu.models.base import VocoderModel
from vocoder_tpu.models.hift import Hift

HELD_SOURCE_RATE = 22050  # At any other rate, CosyVoice interpolates the source's phase.
# Its published models, by their number of stages.
PUBLISHED = {
    2: Hift(),
    3: Hift(
        mel_spec=MelSpec(24000, 1920, 1920, 480),
        upsample_rates=(8, 5, 3),
        upsample_kernels=(16, 11, 7),
        source_kernels=(7, 7, 11),
        interpolated_phase=True,
    ),
}
SIZES = TRUNK_SIZES | {"width": "base_channels", "source_kernels": "source_resblock_kernel_sizes"}
ISTFT_SIZES = {"istft_size": "n_fft", "istft_hop": "hop_len"}
# Their defaults, for arguments that no weight reveals and that have no other value here.
FIXED = {
    "nsf_alpha": 0.1,
    "nsf_sigma": 0.003,
    "nsf_voiced_threshold": 10,
    "lrelu_slope": 0.1,
    "audio_limit": 0.99,
}


@FAMILIES.register("hift")
class CosyVoiceHift(TrunkFamily):
    title = "HiFT (CosyVoice 1 and 2)"
    file_names = ("hift.*",)

    def recognises(self, checkpoint: Checkpoint) -> bool:
        return "f0_predictor.classifier.weight" in checkpoint.tensors

    def describes(self, config: Config) -> bool:
        return "hift" in config and "mel" in config  # As `write_config` writes it.

    def read_config(self, config: Config, checkpoint: Checkpoint) -> Hift:
        """From `export`'s config, or from a cosyvoice.yaml."""
        arguments = config["hift"]
        mel = read_mel(config.get("feat_extractor") or config["mel"])
        predictor = config.get("f0_predictor") or arguments["f0_predictor"]
        require_defaults(arguments, FIXED)
        dilations = set(whole_numbers(arguments["source_resblock_dilation_sizes"]))
        require(len(dilations) == 1, "Every source block must have the same dilations.")
        return Hift(
            mel_spec=mel,
            **read_sizes(arguments, SIZES),
            **read_sizes(arguments["istft_params"], ISTFT_SIZES),
            source_dilations=dilations.pop(),
            interpolated_phase=mel.sample_rate != HELD_SOURCE_RATE,
            f0_width=whole_numbers(predictor["cond_channels"]),
        )

    def without_config(self, checkpoint: Checkpoint) -> Hift:
        """The number of stages tells the two rates apart, and the shapes give the widths."""
        state = checkpoint.tensors
        keys = {"width": "conv_pre.bias", "f0_width": "f0_predictor.condnet.0.bias"}
        widths: dict[str, Any] = {name: state[k].size for name, k in keys.items() if k in state}
        return PUBLISHED[3 if "ups.2.bias" in state else 2].clone(**widths)

    def tensor(self, path: ParamPath, model: Hift) -> Tensor:
        leaf = path[-1]
        match numbered(path):
            case ("source_block", kind), [stage, branch, layer]:
                name = f"source_resblocks.{stage}.{branch_layer(kind, layer, 2)}.{branch}"
                return in_layer(name, leaf, normed=True)
            case ("source_down",), [stage]:
                return in_layer(f"source_downs.{stage}", leaf)
            case ("source_mix",), []:
                return in_layer("m_source.l_linear", leaf, linear)
            case ("f0",), [layer]:
                return in_layer(f"f0_predictor.condnet.{2 * layer}", leaf, normed=True)
            case ("f0_head",), []:
                return in_layer("f0_predictor.classifier", leaf, linear)
        return super().tensor(path, model)

    def writes(self, model: VocoderModel) -> bool:
        return type(model) is Hift

    def expressible(self, model: Hift, params: Params) -> tuple[Hift, Params]:
        rate = model.mel_spec.sample_rate
        require_form(
            model.block_depth == 2, "model.block_depth is 1, and CosyVoice's blocks have 2"
        )
        require_form(
            model.interpolated_phase == (rate != HELD_SOURCE_RATE),
            f"model.interpolated_phase is {model.interpolated_phase} at {rate} Hz, and CosyVoice "
            f"interpolates at every rate but {HELD_SOURCE_RATE}",
        )
        plain, folded = super().expressible(model, params)
        return plain.clone(f0_scale=1.0, source_scale=1.0), folded | scaled_layers(model, params)

    def write_config(self, model: Hift) -> Config | None:
        if model in PUBLISHED.values():
            return None
        spec = model.mel_spec
        arguments = write_sizes(model, SIZES) | {
            "in_channels": spec.bands,
            "sampling_rate": spec.sample_rate,
            "istft_params": write_sizes(model, ISTFT_SIZES),
            "source_resblock_dilation_sizes": [model.source_dilations] * len(model.source_kernels),
        }
        predictor = {"in_channels": spec.bands, "cond_channels": model.f0_width}
        return {"hift": arguments, "f0_predictor": predictor, "mel": write_mel(spec)}


def scaled_layers(model: Hift, params: Params) -> Params:
    """The layers into which the scaling of the mel, F0 and the source moves, besides the stem."""
    return {
        "f0_0": with_input_scale(params["f0_0"], model),
        "f0_head": {name: model.f0_scale * x for name, x in params["f0_head"].items()},
    } | {
        name: layer | {"kernel": model.source_scale * layer["kernel"]}
        for name, layer in params.items()
        if name.startswith("source_down_")
    }

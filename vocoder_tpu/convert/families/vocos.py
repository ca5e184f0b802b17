"""Vocos: the Hub's `pytorch_model.bin` or a Lightning checkpoint, with its config.yaml."""

import dataclasses
from typing import Any

from vocoder_tpu.audio.mel import MelSpec, mel_filters
from vocoder_tpu.audio.mel_formats import DEFINITIONS
from vocoder_tpu.audio.stft import hann
from vocoder_tpu.base.arrays import Params
from vocoder_tpu.base.errors import require
from vocoder_tpu.convert.config_files import Config, read_sizes, write_sizes
from vocoder_tpu.convert.family import FAMILIES, Checkpoint, Family
from vocoder_tpu.convert.forms import require_form, require_mel, with_input_scale
from vocoder_tpu.convert.tensors import ParamPath, StateDict, Tensor, conv, in_layer, linear
from vocoder_tpu.models.base import VocoderModel
from vocoder_tpu.models.vocos import Vocos

CLASSES = {
    "feature_extractor": "vocos.feature_extractors.MelSpectrogramFeatures",
    "backbone": "vocos.models.VocosBackbone",
    "head": "vocos.heads.ISTFTHead",
}
# Our fields, and their names for them.
STFT_SIZES = {"fft_size": "n_fft", "hop_length": "hop_length"}
MEL_SIZES = {"sample_rate": "sample_rate", **STFT_SIZES, "bands": "n_mels"}
SIZES = {"width": "dim", "hidden_width": "intermediate_dim", "depth": "num_layers"}
OUTER_LAYERS = {
    "stem": "backbone.embed",
    "stem_norm": "backbone.norm",
    "head_norm": "backbone.final_layer_norm",
    "head": "head.out",
}
BLOCK_LAYERS = {"norm": "norm", "expand": "pwconv1", "contract": "pwconv2"}


@FAMILIES.register("vocos")
class GemeloVocos(Family):
    title = "Vocos (gemelo-ai/vocos)"
    anchor = "backbone.embed.weight"
    config_name = "config.yaml"
    ignored = ("multiperioddisc.*", "multiresddisc.*", "melspec_loss.*", "utmos_model.*")

    def read_config(self, config: Config, checkpoint: Checkpoint) -> Vocos:
        parts = config["model"]["init_args"] if "model" in config else config  # Lightning's.
        for part, known in CLASSES.items():
            found = parts[part]["class_path"]
            require(found == known, f"Its {part} is {found}, and only {known} can be imported.")
        defaults = mel_arguments(DEFINITIONS["vocos"])
        mel = defaults | parts["feature_extractor"].get("init_args", {})
        added = ", ".join(sorted(mel.keys() - defaults.keys()))
        require(not added, f"Its mel has {added}, from a fork whose mel definition is not known.")
        head = {"padding": "same"} | parts["head"]["init_args"]
        for name in (*STFT_SIZES.values(), "padding"):
            require(
                head[name] == mel[name],
                f"Its head has {name} {head[name]}, and its mel has {mel[name]}. They must agree.",
            )
        require(mel["padding"] in ("center", "same"), "padding must be center or same.")
        spec = their_mel(**read_sizes(mel, MEL_SIZES), centered=mel["padding"] == "center")
        return Vocos(mel_spec=spec, **read_sizes(parts["backbone"]["init_args"], SIZES))

    def tensor(self, path: ParamPath, model: Vocos) -> Tensor:
        block, leaf = path[0].replace("block_", "backbone.convnext."), path[-1]
        match path:
            case outer, _ if outer in OUTER_LAYERS:
                layer = OUTER_LAYERS[outer]
            case _, "depthwise":
                return Tensor(f"{block}.dwconv.weight", lambda weights: weights.T[:, None])
            case _, "bias":
                return Tensor(f"{block}.dwconv.bias")
            case _, "scale":
                return Tensor(f"{block}.gamma")
            case _:
                layer = f"{block}.{BLOCK_LAYERS[path[1]]}"
        leaf = "weight" if leaf == "scale" else leaf
        return in_layer(layer, leaf, conv if path[0] == "stem" else linear)

    def constants(self, model: Vocos) -> StateDict:
        window = hann(model.mel_spec.fft_size)
        return {
            "feature_extractor.mel_spec.spectrogram.window": window,
            "feature_extractor.mel_spec.mel_scale.fb": mel_filters(model.mel_spec),
            "head.istft.window": window,
        }

    def caveat(self, model: Vocos) -> str | None:
        if model.mel_spec.centered:
            return "A clip is frames * hop samples long here. Vocos's code drops the last hop."
        return None

    def writes(self, model: VocoderModel) -> bool:
        return type(model) is Vocos

    def expressible(self, model: Vocos, params: Params) -> tuple[Vocos, Params]:
        spec = model.mel_spec
        sizes = {name: getattr(spec, name) for name in MEL_SIZES}
        require_mel(spec, their_mel(**sizes, centered=spec.centered))
        require_form(
            spec.centered or spec.hop_length % 2 == 0,
            "mel.hop_length is odd, which their uncentred STFT does not allow",
        )
        stem = with_input_scale(params["stem"], model)
        return model.clone(mel_mean=0.0, mel_std=1.0), params | {"stem": stem}

    def write_config(self, model: Vocos) -> Config:
        spec, mel = model.mel_spec, mel_arguments(model.mel_spec)
        arguments = {
            "feature_extractor": mel,
            "backbone": {"input_channels": spec.bands, **write_sizes(model, SIZES)},
            "head": {
                "dim": model.width,
                **write_sizes(spec, STFT_SIZES),
                "padding": mel["padding"],
            },
        }
        return {
            part: {"class_path": CLASSES[part], "init_args": arguments[part]} for part in CLASSES
        }


def their_mel(**fields: Any) -> MelSpec:
    """Their window is as long as the FFT, and their bands reach the Nyquist frequency."""
    implied = {"window_length": fields["fft_size"], "max_hz": float(fields["sample_rate"] // 2)}
    return dataclasses.replace(DEFINITIONS["vocos"], **fields, **implied)


def mel_arguments(spec: MelSpec) -> Config:
    return write_sizes(spec, MEL_SIZES) | {"padding": "center" if spec.centered else "same"}

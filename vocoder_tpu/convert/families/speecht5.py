"""Transformers' SpeechT5HifiGan, which AudioLDM and others use too. It has no front end."""

import dataclasses
import math

import numpy as np

from vocoder_tpu.audio.mel import MelSpec
from vocoder_tpu.audio.mel_formats import DEFINITIONS
from vocoder_tpu.base.arrays import Params
from vocoder_tpu.base.errors import require, tell
from vocoder_tpu.convert.config_files import Config, read_sizes, write_sizes
from vocoder_tpu.convert.families.hifigan import AUTHORS_BANDS, REFLECTS, AuthorsHifiGan
from vocoder_tpu.convert.family import FAMILIES, Checkpoint, require_supported
from vocoder_tpu.convert.forms import require_form
from vocoder_tpu.convert.tensors import ParamPath, StateDict, Tensor
from vocoder_tpu.convert.trunk import AUTHORS_SIZES, plain_trunk, with_overhang
from vocoder_tpu.layers.activations import LEAK
from vocoder_tpu.models.base import VocoderModel
from vocoder_tpu.models.description import with_tuples
from vocoder_tpu.models.hifigan import HifiGan

# By a config's rate, hop, bands and whether it standardizes, which is all that it says of the mel.
PUBLISHED_MELS = {(16000, 256, 80, True): "speecht5", (16000, 160, 64, False): "audioldm"}


@FAMILIES.register("speecht5")
class SpeechT5HifiGan(AuthorsHifiGan):
    title = "HiFi-GAN (Transformers' SpeechT5HifiGan)"

    def recognises(self, checkpoint: Checkpoint) -> bool:
        return "upsampler.0.bias" in checkpoint.tensors

    def read_config(self, config: Config, checkpoint: Checkpoint) -> HifiGan:
        require_supported(config["leaky_relu_slope"] == LEAK, f"leaky_relu_slope is not {LEAK}")
        sizes = read_sizes(config, AUTHORS_SIZES)
        spec = read_mel(config, math.prod(sizes["upsample_rates"]), checkpoint)
        means = checkpoint.tensors.get("mean", np.zeros(1)) * config["normalize_before"]
        model = HifiGan(
            mel_spec=spec,
            **sizes,
            zero_padded=bool(config.get("zero_padded", True)),
            band_means=tuple(means.tolist()) if means.any() else (),
        )
        return with_overhang(model)

    def unpacked(self, checkpoint: Checkpoint, config: Config) -> StateDict:
        """Each band's scale moves into the first layer. Its mean cannot: zeros are padded after."""
        state = dict(checkpoint.tensors)
        state.pop("mean", None)
        if config["normalize_before"]:
            state[self.anchor] = state[self.anchor] / state["scale"][:, None]
        state.pop("scale", None)
        return state

    def tensor(self, path: ParamPath, model: HifiGan) -> Tensor:
        key, layout, _ = super().tensor(path, model)
        return Tensor(key.replace("ups.", "upsampler."), layout)

    def writes(self, model: VocoderModel) -> bool:
        """Those that the authors' generator cannot be."""
        return (
            type(model) is HifiGan
            and model.block_depth == 2
            and (model.mel_spec.bands != AUTHORS_BANDS or bool(model.band_means))
        )

    def expressible(self, model: HifiGan, params: Params) -> tuple[HifiGan, Params]:
        require_form(not model.reflects, REFLECTS)
        means = tuple(np.array(model.band_means, np.float32).tolist())
        return plain_trunk(model.clone(band_means=means if any(means) else ()), params)

    def packed(self, state: StateDict, model: HifiGan) -> StateDict:
        ones = np.ones(model.mel_spec.bands, np.float32)
        return state | {"mean": ones * np.array(model.band_means or 0, np.float32), "scale": ones}

    def write_config(self, model: HifiGan) -> Config:
        return {
            "model_type": "speecht5_hifigan",
            "architectures": ["SpeechT5HifiGan"],
            "model_in_dim": model.mel_spec.bands,
            "sampling_rate": model.mel_spec.sample_rate,
            **write_sizes(model, AUTHORS_SIZES),
            "leaky_relu_slope": LEAK,
            "normalize_before": bool(model.band_means),
            # Their code ignores these, and an import restores them.
            "mel": dataclasses.asdict(model.mel_spec),
            "zero_padded": model.zero_padded,
        }

    def nested(self, state: dict[str, object]) -> dict[str, object]:
        return state

    def loading_hint(self, model: HifiGan) -> str:
        return (
            "It is for Transformers' SpeechT5HifiGan, whose from_pretrained(FOLDER) looks for the "
            "name pytorch_model.bin."
        )


def read_mel(config: Config, hop: int, checkpoint: Checkpoint) -> MelSpec:
    if "mel" in config:
        return MelSpec(**with_tuples(config["mel"]))
    rate, bands = config["sampling_rate"], config["model_in_dim"]
    name = PUBLISHED_MELS.get((rate, hop, bands, config["normalize_before"]))
    if name and not checkpoint.mel:
        tell(
            f"The config of {checkpoint.path.name} has no mel definition, and its sizes are those "
            f"of {name} mels: {DEFINITIONS[name]}. For others, `import` it with --mel_format."
        )
        return DEFINITIONS[name]
    spec = checkpoint.given_mel()
    require(
        spec.sample_rate == rate, f"Its rate is {rate} Hz, and --mel_format's {spec.sample_rate}"
    )
    return spec

"""The hift.pt of CosyVoice 3."""

import dataclasses
from typing import Any

from vocoder_tpu.audio.mel import MelSpec
from vocoder_tpu.base.arrays import Params
from vocoder_tpu.convert.config_files import Config
from vocoder_tpu.convert.families.hift import CosyVoiceHift
from vocoder_tpu.convert.family import FAMILIES, Checkpoint
from vocoder_tpu.convert.tensors import ParamPath, Tensor, conv
from vocoder_tpu.models.base import VocoderModel
from vocoder_tpu.models.hift import CausalHift, Hift
from vocoder_tpu.models.hift.causal import F0_LOOKAHEAD

# Unlike CosyVoice 2's, its mel goes up to the Nyquist frequency.
PUBLISHED = CausalHift(
    mel_spec=MelSpec(24000, 1920, 1920, 480, max_hz=12000),
    upsample_rates=(8, 5, 3),
    upsample_kernels=(16, 11, 7),
    source_kernels=(7, 7, 11),
    interpolated_phase=True,
)


@FAMILIES.register("causal_hift")
class CosyVoiceCausalHift(CosyVoiceHift):
    title = "causal HiFT (CosyVoice 3)"

    def recognises(self, checkpoint: Checkpoint) -> bool:
        first = checkpoint.tensors.get("f0_predictor.condnet.0.weight")
        return first is not None and first.shape[-1:] == (F0_LOOKAHEAD + 1,)

    def read_config(self, config: Config, checkpoint: Checkpoint) -> Hift:
        centred = super().read_config(config, checkpoint)
        return CausalHift(**{f.name: getattr(centred, f.name) for f in dataclasses.fields(centred)})

    def without_config(self, checkpoint: Checkpoint) -> Hift:
        centred = super().without_config(checkpoint)
        return PUBLISHED.clone(width=centred.width, f0_width=centred.f0_width)

    def tensor(self, path: ParamPath, model: Hift) -> Tensor:
        tensor = super().tensor(path, model)
        upsamples = path[0].startswith("upsample_") and path[-1] == "kernel"
        return tensor._replace(layout=conv) if upsamples else tensor

    def caveat(self, model: Any) -> None:
        """Its upsampling is no transposed convolution, so any kernel gives the right length."""

    def writes(self, model: VocoderModel) -> bool:
        return type(model) is CausalHift

    def expressible(self, model: Hift, params: Params) -> tuple[Hift, Params]:
        """For the same reason, its upsampling kernels stay as they are."""
        plain, folded = super().expressible(model, params)
        kept = {name: layer for name, layer in params.items() if name.startswith("upsample_")}
        return plain.clone(upsample_kernels=model.upsample_kernels), folded | kept

    def write_config(self, model: Hift) -> Config | None:
        return None if model == PUBLISHED else super().write_config(model)

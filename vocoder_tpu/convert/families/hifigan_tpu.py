"""NTT123/hifigan-tpu: a pickle of Pax modules' arrays, with the repository's config.py."""

import numpy as np

from vocoder_tpu.convert.config_files import Config, read_sizes
from vocoder_tpu.convert.family import FAMILIES, Checkpoint
from vocoder_tpu.convert.tensors import ParamPath, StateDict, Tensor
from vocoder_tpu.convert.trunk import AUTHORS_SIZES, TrunkFamily, read_blocks, read_mel, within
from vocoder_tpu.models.hifigan import HifiGan


@FAMILIES.register("hifigan_tpu")
class HifiGanTpu(TrunkFamily):
    title = "HiFi-GAN (NTT123/hifigan-tpu)"
    anchor = "conv_pre.conv.weight"
    config_name = "config.py"

    def recognises(self, checkpoint: Checkpoint) -> bool:
        return "ups.0.modules.0.conv.bias" in checkpoint.tensors

    def read_config(self, config: Config, checkpoint: Checkpoint) -> HifiGan:
        spec = read_mel(config | {"sampling_rate": config["sample_rate"]})
        sizes = read_blocks(read_sizes(config, AUTHORS_SIZES), config["resblock_kind"])
        return HifiGan(mel_spec=spec, **sizes, zero_padded=False)

    def unpacked(self, checkpoint: Checkpoint, config: Config) -> StateDict:
        """With its weight norm folded."""
        state = dict(checkpoint.tensors)
        for layer in [key.removesuffix(".g") for key in state if key.endswith(".g")]:
            gain, kernel = state.pop(f"{layer}.g"), state[f"{layer}.conv.weight"]
            shared = (0, 2) if layer.startswith("ups.") else (0, 1)  # All but the outputs.
            norm = np.sqrt(np.square(kernel).sum(shared, keepdims=True) + 1e-12)
            state[f"{layer}.conv.weight"] = kernel * gain / norm
        return state

    def tensor(self, path: ParamPath, model: HifiGan) -> Tensor:
        tensor = super().tensor(path, model)._replace(layout=np.asarray)
        if not path[0].startswith("upsample_"):
            return within("conv", tensor)
        if path[-1] == "kernel":  # (taps, out, in), which `lax.conv_transpose` does not flip.
            tensor = tensor._replace(layout=lambda kernel: kernel[::-1].swapaxes(1, 2))
        return within("modules.0.conv", tensor)

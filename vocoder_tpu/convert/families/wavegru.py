"""NTT123/wavegru-vocoder, while it had a plain GRU: a pickle of Pax modules' arrays."""

import numpy as np

from vocoder_tpu.audio.mel import MelSpec
from vocoder_tpu.convert.config_files import Config, read_sizes
from vocoder_tpu.convert.family import FAMILIES, Checkpoint, Family, require_supported
from vocoder_tpu.convert.tensors import ParamPath, StateDict, Tensor
from vocoder_tpu.models.wavegru import WaveGru

SIZES = {"rnn_dim": "rnn_dim", "embed_dim": "embed_dim", "upsample_rates": "upsample_factors"}
MEL_SIZES = {"sample_rate": "sample_rate", "fft_size": "n_fft", "bands": "mel_dim"}
# Each convolution of the conditioner. Its layer norm is the next module.
CONVOLUTIONS = {
    "stem": ("input_conv", 0),
    "dilated": ("dilated_convs.{}", 0),
    "mix": ("dilated_convs.{}", 3),
    "upsample": ("up_blocks.{}", 1),
}
AFFINE = {"candidate": "rnn.xh_h_fc", "hidden": "o1", "logits": "o2"}
GATES = ("update", "reset")  # The halves of one layer of theirs.


@FAMILIES.register("wavegru")
class WaveGruVocoder(Family):
    title = "WaveGRU (NTT123/wavegru-vocoder)"
    anchor = "rnn.xh_zr_fc.weight"
    config_name = "config.yaml"

    def read_config(self, config: Config, checkpoint: Checkpoint) -> WaveGru:
        sizes = read_sizes(config, MEL_SIZES)
        rate = sizes["sample_rate"]
        spec = MelSpec(
            **sizes,
            window_length=int(rate * config["window_length"] / 1000),
            hop_length=int(rate * config["hop_length"] / 1000),
            max_hz=float(rate // 2),
            centered=True,
            floor=float(config["mel_min"]),
        )
        return WaveGru(mel_spec=spec, **read_sizes(config, SIZES))

    def unpacked(self, checkpoint: Checkpoint, config: Config) -> StateDict:
        # Its pruning masks need no reading, as the pruned weights are zeros.
        state = {key: x for key, x in checkpoint.tensors.items() if "_pruner." not in key}
        require_supported(
            len(state) < len(checkpoint.tensors),
            "it is older than its pruning masks, and may predict audio without pre-emphasis",
        )
        for leaf in ("weight", "bias"):
            halves = np.split(state.pop(f"rnn.xh_zr_fc.{leaf}"), 2, axis=-1)
            state |= {f"{gate}.{leaf}": half for gate, half in zip(GATES, halves)}
        return state

    def tensor(self, path: ParamPath, model: WaveGru) -> Tensor:
        leaf = path[-1].replace("kernel", "weight")
        if path == ("embedding",):
            return Tensor("embed.weight")
        if path[0] != "conditioner":
            return Tensor(f"{AFFINE.get(path[0], path[0])}.{leaf}")
        kind, *rest = path[1].split("_")
        block, index = CONVOLUTIONS[kind]
        module = f"{block.format(*rest[-1:])}.modules.{index + ('norm' in rest)}"
        return Tensor(f"upsample.{module}.{leaf.replace('bias', 'offset')}")

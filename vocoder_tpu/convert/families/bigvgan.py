"""NVIDIA's BigVGAN: `bigvgan_generator.pt` or a `g_*` file, with its config.json."""

from typing import Any

from vocoder_tpu.base.arrays import Params
from vocoder_tpu.base.errors import require
from vocoder_tpu.convert.config_files import Config, read_sizes, whole_numbers
from vocoder_tpu.convert.family import FAMILIES, Checkpoint
from vocoder_tpu.convert.forms import require_form
from vocoder_tpu.convert.tensors import ParamPath, StateDict, Tensor, in_layer, transposed_conv
from vocoder_tpu.convert.trunk import (
    AUTHORS_SIZES,
    PERIODS,
    TrunkFamily,
    numbered,
    read_mel,
    write_authors_config,
)
from vocoder_tpu.kernels.low_pass import LOW_PASS
from vocoder_tpu.models.base import VocoderModel
from vocoder_tpu.models.bigvgan import BigVgan

# As published. No weight shows a period or a hop, so a config that has its own is believed.
CRITICS = {
    "mpd_reshapes": list(PERIODS),
    "resolutions": [[1024, 120, 600], [2048, 240, 1200], [512, 50, 240]],
    "cqtd_hop_lengths": [512, 256, 256],
    "cqtd_n_octaves": [9, 9, 9],
    "cqtd_bins_per_octaves": [24, 36, 48],
}


@FAMILIES.register("bigvgan")
class NvidiaBigVgan(TrunkFamily):
    title = "BigVGAN (NVIDIA/BigVGAN)"

    def recognises(self, checkpoint: Checkpoint) -> bool:
        return "activation_post.act.alpha" in checkpoint.tensors

    def read_config(self, config: Config, checkpoint: Checkpoint) -> BigVgan:
        require(str(config["resblock"]) in ("1", "2"), "resblock must be 1 or 2.")
        return BigVgan(
            mel_spec=read_mel(config),
            **read_sizes(config, AUTHORS_SIZES),
            block_depth=2 if str(config["resblock"]) == "1" else 1,
            activation=config["activation"],
            snake_log_scale=bool(config["snake_logscale"]),
            head_bias=bool(config.get("use_bias_at_final", True)),  # Version 1 has neither key.
            head_tanh=bool(config.get("use_tanh_at_final", True)),
        )

    def tensor(self, path: ParamPath, model: BigVgan) -> Tensor:
        match numbered(path):
            case ("upsample",), [stage]:
                return in_layer(f"ups.{stage}.0", path[-1], transposed_conv, normed=True)
            case ("head_snake",), []:
                return Tensor(f"activation_post.act.{path[-1]}")
            case ("block", "snake"), [stage, index, branch, layer]:
                block = f"resblocks.{stage * len(model.block_kernels) + index}"
                snake = branch * model.block_depth + layer
                return Tensor(f"{block}.activations.{snake}.act.{path[-1]}")
        return super().tensor(path, model)

    def constants(self, model: BigVgan) -> StateDict:
        snakes = ["activation_post"] + [
            f"resblocks.{block}.activations.{snake}"
            for block, dilations in enumerate(model.block_dilations * len(model.upsample_rates))
            for snake in range(model.block_depth * len(dilations))
        ]
        return {
            f"{snake}.{resampler}.filter": LOW_PASS[None, None]
            for snake in snakes
            for resampler in ("upsample", "downsample.lowpass")
        }

    def critics_file(self, name: str) -> str | None:
        published = name == "bigvgan_generator.pt"
        return "bigvgan_discriminator_optimizer.pt" if published else super().critics_file(name)

    def critic_fields(self, critics: Checkpoint) -> dict[str, Any]:
        config = CRITICS | critics.peek(self.config_name)
        periods, resolutions, *cqt = (whole_numbers(config[name]) for name in CRITICS)
        if "mrd.discriminators.0.conv_pres.0.bias" in critics.tensors:
            return {"periods": periods, "cqt_resolutions": tuple(zip(*cqt))}
        return {"periods": periods, "resolutions": resolutions, "bigvgan_spectrograms": True}

    def writes(self, model: VocoderModel) -> bool:
        return type(model) is BigVgan

    def expressible(self, model: BigVgan, params: Params) -> tuple[BigVgan, Params]:
        require_form(model.zero_padded, "model.zero_padded is False, and their layers always pad")
        return super().expressible(model, params)

    def write_config(self, model: BigVgan) -> Config:
        return write_authors_config(model) | {
            "activation": model.activation,
            "snake_logscale": model.snake_log_scale,
            "use_bias_at_final": model.head_bias,
            "use_tanh_at_final": model.head_tanh,
        }

    def nested(self, state: dict[str, Any]) -> dict[str, Any]:
        return {"generator": state}

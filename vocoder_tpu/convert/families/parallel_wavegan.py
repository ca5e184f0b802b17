"""The HiFi-GAN of kan-bayashi/ParallelWaveGAN: a checkpoint, its config.yml and its statistics."""

import io
import math

import numpy as np

from vocoder_tpu.audio.mel import MelSpec
from vocoder_tpu.audio.mel_formats import CENTERED
from vocoder_tpu.convert.config_files import Config, read_sizes
from vocoder_tpu.convert.family import (
    FAMILIES,
    Checkpoint,
    Family,
    require_defaults,
    require_supported,
)
from vocoder_tpu.convert.tensors import ParamPath, Tensor, in_layer, transposed_conv
from vocoder_tpu.convert.trunk import numbered
from vocoder_tpu.layers.activations import LEAK
from vocoder_tpu.models.hifigan import HifiGan

SIZES = {
    "width": "channels",
    "upsample_rates": "upsample_scales",
    "block_kernels": "resblock_kernel_sizes",
    "block_dilations": "resblock_dilations",
}
MEL_SIZES = {
    "sample_rate": "sampling_rate",
    "fft_size": "fft_size",
    "window_length": "win_length",
    "hop_length": "hop_size",
    "bands": "num_mels",
}
# Their defaults, for arguments that may have no other value here.
FIXED = {
    "use_causal_conv": False,
    "nonlinear_activation": "LeakyReLU",
    "nonlinear_activation_params": {"negative_slope": LEAK},
}


@FAMILIES.register("parallel_wavegan")
class ParallelWaveGanHifiGan(Family):
    title = "HiFi-GAN (ParallelWaveGAN)"
    anchor = "input_conv.weight"
    config_name = "config.yml"
    ignored = ("mean", "scale")

    def recognises(self, checkpoint: Checkpoint) -> bool:
        return "blocks.0.convs1.0.1.weight" in checkpoint.tensors

    def read_config(self, config: Config, checkpoint: Checkpoint) -> HifiGan:
        arguments = config["generator_params"]
        require_defaults(arguments, FIXED)
        sizes = read_sizes(arguments, SIZES)
        return HifiGan(
            mel_spec=read_mel(config, checkpoint),
            **sizes,
            # Theirs are twice the rate. At an odd rate they sit as if a tap of zeros came last.
            upsample_kernels=tuple(2 * rate + rate % 2 for rate in sizes["upsample_rates"]),
            block_depth=2 if arguments.get("use_additional_convs", True) else 1,
            zero_padded=True,
        )

    def tensor(self, path: ParamPath, model: HifiGan) -> Tensor:
        match numbered(path):
            case ("upsample",), [stage]:
                taps = 2 * model.upsample_rates[stage]
                return in_layer(
                    f"upsamples.{stage}.1", path[-1], lambda k: transposed_conv(k[:taps])
                )
            case ("block", "conv"), [stage, index, branch, layer]:
                block = stage * len(model.block_kernels) + index
                return in_layer(f"blocks.{block}.convs{layer + 1}.{branch}.1", path[-1])
        return in_layer({"stem": "input_conv", "head": "output_conv.1"}[path[0]], path[-1])


def read_mel(config: Config, checkpoint: Checkpoint) -> MelSpec:
    require_supported(config["window"] == "hann", "its mel's window is not Hann's")
    require_supported("sampling_rate_for_feats" not in config, "its mel is of another sample rate")
    sizes = read_sizes(
        config | {"win_length": config["win_length"] or config["fft_size"]}, MEL_SIZES
    )
    mean, std = read_statistics(
        checkpoint, "stats.h5" if config["format"] == "hdf5" else "stats.npy"
    )
    return MelSpec(
        **sizes,
        **CENTERED,
        min_hz=float(config["fmin"] or 0),
        max_hz=float(config["fmax"] or sizes["sample_rate"] / 2),
        floor=1e-10,
        log_base=float(config.get("log_base", 10) or math.e),
        mean=tuple(mean.ravel().tolist()),
        std=tuple(std.ravel().tolist()),
    )


def read_statistics(checkpoint: Checkpoint, name: str) -> np.ndarray:
    """Every recipe standardizes each band, by its corpus's mean and deviation."""
    content = io.BytesIO(checkpoint.companion(name).read_bytes())
    if name.endswith(".npy"):
        return np.load(content)
    import h5py  # Late, as only this needs it.

    with h5py.File(content) as file:
        return np.stack([file["mean"], file["scale"]])

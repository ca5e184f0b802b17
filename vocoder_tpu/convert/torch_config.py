"""The config.json beside a PyTorch checkpoint: the geometry and the mel, which weights omit."""

import json
from typing import Any

from etils import epath

from vocoder_tpu.audio.mel import MelSpec
from vocoder_tpu.base.errors import Refusal, require
from vocoder_tpu.models.generator import Generator
from vocoder_tpu.models.hifigan import HifiGan
from vocoder_tpu.models.hift import Hift

CONFIG_FILE = "config.json"
Config = dict[str, Any]

BRANCHES = {2: 3, 1: 2}  # How many dilations the authors' block of each depth reads.
HELD_SOURCE_RATE = 22050  # At any other rate, CosyVoice interpolates the source's phase.
# Its published models, by their number of stages.
COSYVOICE = {
    2: Hift(),
    3: Hift(
        mel_spec=MelSpec(24000, 1920, 1920, 480),
        upsample_rates=(8, 5, 3),
        upsample_kernels=(16, 11, 7),
        source_kernels=(7, 7, 11),
        interpolated_phase=True,
    ),
}

# Our fields, and their names for them.
MEL_SIZES = {
    "sample_rate": "sampling_rate",
    "fft_size": "n_fft",
    "window_length": "win_size",
    "hop_length": "hop_size",
    "bands": "num_mels",
}
TRUNK_SIZES = {
    "upsample_rates": "upsample_rates",
    "upsample_kernels": "upsample_kernel_sizes",
    "block_kernels": "resblock_kernel_sizes",
    "block_dilations": "resblock_dilation_sizes",
}
HIFIGAN_SIZES = TRUNK_SIZES | {"width": "upsample_initial_channel"}
HIFT_SIZES = TRUNK_SIZES | {
    "width": "base_channels",
    "source_kernels": "source_resblock_kernel_sizes",
}
ISTFT_SIZES = {"istft_size": "n_fft", "istft_hop": "hop_len"}


def whole_numbers(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(whole_numbers, value))
    require(isinstance(value, int | float) and value % 1 == 0, f"{value!r} is not a whole number.")
    return int(value)


def read_sizes(config: Config, names: dict[str, str]) -> dict[str, Any]:
    return {ours: whole_numbers(config[theirs]) for ours, theirs in names.items()}


def write_sizes(owner: object, names: dict[str, str]) -> Config:
    return {theirs: getattr(owner, ours) for ours, theirs in names.items()}


def read_mel(config: Config) -> MelSpec:
    sizes = read_sizes(config, MEL_SIZES)
    top = sizes["sample_rate"] / 2 if config["fmax"] is None else config["fmax"]
    return MelSpec(**sizes, min_hz=float(config["fmin"]), max_hz=float(top))


def read_hifigan(config: Config) -> HifiGan:
    sizes = read_sizes(config, HIFIGAN_SIZES)
    depth = 2 if str(config["resblock"]) == "1" else 1
    count, dilations = BRANCHES[depth], sizes["block_dilations"]
    require(
        all(len(block) >= count for block in dilations),
        f"resblock {config['resblock']} needs {count} dilations in each block.",
    )
    sizes["block_dilations"] = tuple(block[:count] for block in dilations)
    zero_padded = bool(config.get("zero_padded", True))
    return HifiGan(mel_spec=read_mel(config), **sizes, block_depth=depth, zero_padded=zero_padded)


def read_hift(config: Config) -> Hift:
    arguments, mel = config["hift"], read_mel(config["mel"])
    dilations = set(whole_numbers(arguments["source_resblock_dilation_sizes"]))
    require(len(dilations) == 1, "Every source block must have the same dilations.")
    return Hift(
        mel_spec=mel,
        **read_sizes(arguments, HIFT_SIZES),
        **read_sizes(arguments["istft_params"], ISTFT_SIZES),
        source_dilations=dilations.pop(),
        interpolated_phase=mel.sample_rate != HELD_SOURCE_RATE,
        f0_width=whole_numbers(config["f0_predictor"]["cond_channels"]),
    )


def read_config(file: epath.Path) -> Generator:
    """The model that `file` describes."""
    try:
        config = json.loads(file.read_bytes())
        return read_hift(config) if "hift" in config else read_hifigan(config)
    except (KeyError, ValueError, TypeError, OSError) as error:
        cause = f"It has no {error}." if isinstance(error, KeyError) else str(error)
        raise Refusal(
            f"{file} does not describe a generator. {cause.rstrip('.')}. Put the {CONFIG_FILE} "
            "that the checkpoint was trained with beside it."
        ) from None


def describes_hift(file: epath.Path) -> bool:
    """CosyVoice has no such file, so one that lies beside its weights may be about anything."""
    return file.exists() and b'"base_channels"' in file.read_bytes()


def config_for(model: Generator) -> Config:
    """The inverse of `read_config`."""
    spec = model.mel_spec
    mel = write_sizes(spec, MEL_SIZES) | {"fmin": spec.min_hz, "fmax": spec.max_hz}
    if isinstance(model, Hift):
        arguments = write_sizes(model, HIFT_SIZES) | {
            "in_channels": spec.bands,
            "sampling_rate": spec.sample_rate,
            "istft_params": write_sizes(model, ISTFT_SIZES),
            "source_resblock_dilation_sizes": [model.source_dilations] * len(model.source_kernels),
        }
        predictor = {"in_channels": spec.bands, "cond_channels": model.f0_width}
        return {"hift": arguments, "f0_predictor": predictor, "mel": mel}
    return {
        "resblock": "1" if model.block_depth == 2 else "2",
        **write_sizes(model, HIFIGAN_SIZES),
        **mel,
        "seed": 1234,  # Their inference script reads it.
        "zero_padded": model.zero_padded,  # Their code ignores it, and an import restores it.
    }

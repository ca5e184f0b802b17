"""Coqui TTS's HiFi-GAN. It has the authors' keys, but its own config and mel."""

import math
import posixpath
from typing import Any

import numpy as np

from vocoder_tpu.audio.mel import MelSpec
from vocoder_tpu.audio.mel_formats import CENTERED
from vocoder_tpu.convert.config_files import Config, read_sizes
from vocoder_tpu.convert.families.hifigan import AuthorsHifiGan
from vocoder_tpu.convert.family import FAMILIES, Checkpoint, require_supported
from vocoder_tpu.convert.trunk import COQUI_SIZES, read_blocks, with_overhang
from vocoder_tpu.convert.weight_files import read_tensors
from vocoder_tpu.models.base import VocoderModel
from vocoder_tpu.models.hifigan import HifiGan

ARGUMENTS = "generator_model_params"
MEL_SIZES = {
    "sample_rate": "sample_rate",
    "fft_size": "fft_size",
    "window_length": "win_length",
    "hop_length": "hop_length",
    "bands": "num_mels",
}
# What their code takes where a config is too old to say.
DEFAULTS = {"log_func": "np.log10", "stft_pad_mode": "reflect", "do_amp_to_db_mel": True}
LOG_BASES = {"np.log10": 10.0, "np.log": math.e}
FLOOR = 1e-8


@FAMILIES.register("coqui")
class CoquiHifiGan(AuthorsHifiGan):
    title = "HiFi-GAN (Coqui TTS)"
    file_names = ("best_model.pth",)

    def recognises(self, checkpoint: Checkpoint) -> bool:
        theirs = "model_g." in checkpoint.prefix or ARGUMENTS in checkpoint.peek(self.config_name)
        return super().recognises(checkpoint) and theirs

    def read_config(self, config: Config, checkpoint: Checkpoint) -> HifiGan:
        arguments, spec = config[ARGUMENTS], read_mel(DEFAULTS | config["audio"], checkpoint)
        sizes = read_blocks(read_sizes(arguments, COQUI_SIZES), arguments["resblock_type"])
        return with_overhang(HifiGan(mel_spec=spec, **sizes, zero_padded=True))

    def writes(self, model: VocoderModel) -> bool:
        return False


def read_mel(audio: Config, checkpoint: Checkpoint) -> MelSpec:
    require_supported(not audio["preemphasis"], "its mel is of pre-emphasized audio")
    require_supported(audio["do_amp_to_db_mel"], "its mel is not a log")
    if audio["hop_length"] is None:
        length, shift = audio["frame_length_ms"], audio["frame_shift_ms"]
        window = int(length / 1000 * audio["sample_rate"])
        audio = audio | {"win_length": window, "hop_length": int(window / (length / shift))}
    base, gain = LOG_BASES[audio["log_func"]], float(audio["spec_gain"])
    mean, std, lowest = normalization(audio, checkpoint)
    return MelSpec(
        **read_sizes(audio, MEL_SIZES),
        **CENTERED | {"pad_mode": audio["stft_pad_mode"]},
        min_hz=float(audio["mel_fmin"]),
        max_hz=float(audio["mel_fmax"] or audio["sample_rate"] / 2),
        floor=max(FLOOR, base ** (lowest / gain)),
        log_base=base,
        mean=tuple((np.ravel(mean) / gain).tolist()),
        std=tuple((np.ravel(std) / gain).tolist()),
    )


def normalization(audio: Config, checkpoint: Checkpoint) -> tuple[Any, Any, float]:
    """In their decibels: what becomes 0, what becomes a step of 1, and where clipping starts."""
    if not audio["signal_norm"]:
        return 0, 1, -math.inf
    if audio.get("stats_path"):  # It is a path on the machine that trained.
        statistics = read_tensors(checkpoint.companion(posixpath.basename(audio["stats_path"])))
        return statistics["mel_mean"], statistics["mel_std"], -math.inf
    lowest, span = audio["ref_level_db"] + audio["min_level_db"], -audio["min_level_db"]
    clipped = lowest if audio["clip_norm"] else -math.inf
    if audio["symmetric_norm"]:
        return lowest + span / 2, span / 2 / audio["max_norm"], clipped
    return lowest, span / audio["max_norm"], clipped

"""Mels that users bring: refusing those of another kind, or converting them."""

import math

import numpy as np

from vocoder_tpu.audio import mel_kind
from vocoder_tpu.audio.mel import MelSpec
from vocoder_tpu.audio.mel_formats import (
    OWN,
    STANDARDIZED,
    UNDO_STANDARDIZING,
    convert_mel,
    convertible_format,
)
from vocoder_tpu.base.errors import Refusal, require, tell

# What each kind looks like, and the way out.
KINDS = {
    "log10": ("a log10 mel", "Pass --mel_format=log10, or parallel_wavegan if that made it."),
    "decibels": ("decibels", "If it is 20 log10 of magnitudes, pass --mel_format=decibels."),
    "htk": ("unnormalized bands, such as torchaudio's HTK ones", "Pass --mel_format=htk."),
    "power": ("the log of a power spectrum", "Pass --mel_format=power."),
    "plus_minus_4": (
        "decibels scaled to -4..4",
        "Pass --mel_format=plus_minus_4, or coqui if Coqui TTS's defaults made it.",
    ),
    STANDARDIZED: ("a standardized mel", UNDO_STANDARDIZING),
    mel_kind.LINEAR: ("linear magnitudes", "Take its natural log."),
    mel_kind.UNKNOWN: ("a mel of another kind", "Name its definition with --mel_format."),
}


class GivenMels:
    """Mels for a model of definition `spec`, which are of `mel_format` if that is named."""

    def __init__(self, spec: MelSpec, mel_format: str | None = None) -> None:
        self.spec, self.source = spec, convertible_format(mel_format, spec)
        self._format, self._cautioned = mel_format, False

    def check_range(self, mel: np.ndarray, name: str = "The mel") -> None:
        """All that can be asked of a few frames."""
        bands = self.source.bands
        require(
            mel.ndim == 2 and mel.shape[1] == bands,
            f"{name} has shape {mel.shape}, but this model takes (frames, {bands}).",
        )
        require(len(mel), f"{name} has no frames.")
        require(mel.dtype.kind == "f", f"{name} holds {mel.dtype}, but a mel holds floats.")
        require(np.isfinite([mel.min(), mel.max()]).all(), f"{name} has NaN or infinite values.")
        if self._format != OWN:
            self._refuse(mel_kind.kind_by_range(mel, self.source), mel, name)

    def check(self, mel: np.ndarray, name: str = "The mel") -> None:
        self.check_range(mel, name)
        kind = None if self._format == OWN else mel_kind.kind_by_traits(mel, self.source)
        if kind != mel_kind.PERHAPS_LOG10:
            self._refuse(kind, mel, name)
        elif not (self._format or self._cautioned):
            self._cautioned = True
            tell(f"{name} may be a log10 mel. If the audio is noise, pass --mel_format=log10.")

    def convert(self, mel: np.ndarray) -> np.ndarray:
        return convert_mel(mel, self.source, self.spec)

    def _refuse(self, kind: str | None, mel: np.ndarray, name: str) -> None:
        if kind is None:
            return
        # The kinds are named for how they look when taken for natural logs of Slaney bands.
        source = self.source
        units = source.log_base, source.power, source.equal_area, source.standardized
        looks, way_out = KINDS[kind if units == (math.e, 1, True, False) else mel_kind.UNKNOWN]
        expected = f"{self._format} mels are" if self._format else "This model takes"
        raise Refusal(
            f"{name} runs from {mel.min():.3g} to {mel.max():.3g}, and looks like {looks}. "
            f"{expected} {self.source}. {way_out} If it is this model's own kind after all, pass "
            f"--mel_format={OWN}."
        )

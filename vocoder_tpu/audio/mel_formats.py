"""Other projects' mel definitions by name, and converting a mel from one definition to another."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np

from vocoder_tpu.audio.mel import MelSpec, band_corners, mel_filters
from vocoder_tpu.base import blas
from vocoder_tpu.base.errors import require

# librosa's and torchaudio's STFT.
CENTERED: dict[str, Any] = {"centered": True, "pad_mode": "reflect", "epsilon": 0.0}
LOG10: dict[str, Any] = {"log_base": 10.0}
HTK: dict[str, Any] = {"scale": "htk", "equal_area": False, "floor": 1e-7}
# Decibels from -80 to 20, mapped onto -4 to 4.
PLUS_MINUS_4: dict[str, Any] = LOG10 | {"floor": 1e-4, "mean": (-1.5,), "std": (0.625,)}
SPEECH_BAND: dict[str, Any] = {"min_hz": 80.0, "max_hz": 7600.0, "floor": 1e-10}

DEFINITIONS = {
    "hifigan": MelSpec(),
    "bigvgan": MelSpec(24000, bands=100, max_hz=12000.0),
    "vocos": MelSpec(24000, bands=100, max_hz=12000.0, **CENTERED, **HTK),
    "speecht5": MelSpec(16000, **SPEECH_BAND, **CENTERED, **LOG10),
    "parallel_wavegan": MelSpec(**SPEECH_BAND, **CENTERED, **LOG10),
    "coqui": MelSpec(max_hz=11025.0, **CENTERED, **PLUS_MINUS_4),
    "speechbrain": MelSpec(**CENTERED),
    "speechbrain_16k": MelSpec(16000, **CENTERED),
    "audioldm": MelSpec(16000, hop_length=160, bands=64, **CENTERED),
}
# These have the frames, band count and frequency range of whichever model they are given to.
VARIATIONS: dict[str, dict[str, Any]] = {
    "ln": {},
    "log10": LOG10,
    "decibels": LOG10 | {"std": (1 / 20,)},
    "plus_minus_4": PLUS_MINUS_4,
    "htk": HTK,
    "power": {"power": 2.0, "floor": 1e-10},
}
OWN = "own"  # The model's own definition.
STANDARDIZED = "standardized"  # By statistics that a mel does not carry.
UNDO_STANDARDIZING = (
    "Undo that first, as mel * std + mean with the acoustic model's statistics, or train or "
    "fine-tune a vocoder that has them as mel.mean and mel.std."
)
FRAMING = ("sample_rate", "hop_length", "fft_size", "window_length")
LEAST_COVERAGE = 0.9  # The share of a model's bands that a mel's frequency range must reach.


def named_format(name: str, model: MelSpec) -> MelSpec:
    require(name != STANDARDIZED, f"A standardized mel cannot be converted. {UNDO_STANDARDIZING}")
    if name in VARIATIONS:
        return dataclasses.replace(model.plain(), **VARIATIONS[name])
    known = {OWN: model} | DEFINITIONS
    require(
        name in known,
        f"There is no mel format {name!r}. Use one of {', '.join([*known, *VARIATIONS])}.",
    )
    return known[name]


def is_convertible(source: MelSpec, model: MelSpec) -> bool:
    peaks = band_corners(model)[1:-1]
    covered = float(np.mean((source.min_hz <= peaks) & (peaks <= source.max_hz)))
    same_frames = all(getattr(source, name) == getattr(model, name) for name in FRAMING)
    return same_frames and covered >= LEAST_COVERAGE and source.bands >= model.bands


def convertible_format(name: str | None, model: MelSpec) -> MelSpec:
    """The definition that `--mel_format` names, unless too much would be lost in converting it."""
    source = named_format(name or OWN, model)
    flags = " ".join(
        f"--config.mel.{field}={value[0] if isinstance(value, tuple) else value}"
        for field, value in dataclasses.asdict(source).items()
        if value != getattr(model, field)
    )
    require(
        is_convertible(source, model),
        f"{name} mels are {source}. They cannot be converted to this model's, which are {model}. "
        f"Fine-tune a model that takes them, or train one with {flags}.",
    )
    return source


def convert_mel(mel: np.ndarray, source: MelSpec, target: MelSpec) -> np.ndarray:
    """(frames, source.bands) -> (frames, target.bands). Exact if bands and power are the same."""
    if source == target:
        return mel
    # The log of the magnitude that each band's bins would have, were they all alike.
    level = source.to_log_magnitude(np.asarray(mel, np.float32)) - log_band_gains(source)
    if not np.array_equal(band_corners(source), band_corners(target)):
        level = regroup(level, source, target)
    return np.maximum(target.from_log_magnitude(level + log_band_gains(target)), target.band_floors)


@functools.cache
def log_band_gains(spec: MelSpec) -> np.ndarray:
    """(bands,): the log magnitude of each, for noise whose bins have a mean magnitude of 1."""
    moment = math.gamma(1 + spec.power / 2) / math.gamma(1.5) ** spec.power  # Of Rayleigh's law.
    return np.log(moment * mel_filters(spec).sum(axis=0).clip(1e-12)) / np.float32(spec.power)


def regroup(level: np.ndarray, source: MelSpec, target: MelSpec) -> np.ndarray:
    """Estimates the spectrum behind one set of bands, and averages it into another."""
    theirs, ours = (mel_filters(s) / mel_filters(s).sum(0).clip(1e-12) for s in (source, target))
    peaks = band_corners(source)[1:-1]
    bin_hz = np.fft.rfftfreq(source.fft_size, 1 / source.sample_rate)
    to_bins = np.stack([np.interp(bin_hz, peaks, row) for row in np.eye(source.bands)], dtype="f")

    def bands_of(guess: np.ndarray, filters: np.ndarray) -> np.ndarray:
        return np.log(blas.matmul(np.exp(blas.matmul(guess, to_bins)), filters).clip(1e-20))

    pieces = []
    for piece in np.array_split(level, len(level) // 1024 + 1):
        # Interpolating alone would blur the harmonics, so it is corrected to give the bands back.
        guess = piece
        for _ in range(4):
            guess = guess + piece - bands_of(guess, theirs)
        pieces.append(bands_of(guess, ours))
    return np.concatenate(pieces)

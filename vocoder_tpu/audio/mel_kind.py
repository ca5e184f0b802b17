"""Telling from its values alone that a mel is of another definition than a model's.

A true mel must never be refused, so nothing is judged by one trait. A kind is named only when a
mel moves as speech does, and has all the traits that speech has under that kind.
"""

import functools
import math

import numpy as np

from vocoder_tpu.audio.mel import MelSpec, log_mel, mel_filters
from vocoder_tpu.audio.mel_formats import STANDARDIZED, log_band_gains
from vocoder_tpu.audio.samples import MAX_PEAK
from vocoder_tpu.audio.stft import hann
from vocoder_tpu.base import blas

LINEAR, UNKNOWN = "linear", "unknown"
PERHAPS_LOG10 = "perhaps log10"  # Too close to some true mels to be refused.
LEAST_FRAMES, LEAST_BANDS = 128, 40  # Fewer say too little.
JUDGED_FRAMES = 512
LOWEST_LOG = -32.0  # Room below a floor of 1e-12, the lowest in use.


def kind_by_range(mel: np.ndarray, spec: MelSpec) -> str | None:
    """What even one frame of (frames, bands) gives away. None if it may be a mel of `spec`."""
    extremes = np.array([mel.min(axis=0), mel.max(axis=0)], np.float32)
    low, high = extremes.min(), extremes.max()
    least, most = spec.to_log_magnitude(extremes)
    ceiling = spec.to_log_magnitude(np.full(spec.bands, spec.ceiling)).max() + math.log(MAX_PEAK)
    if least.min() < min(LOWEST_LOG, math.log(spec.floor) - 4) or most.max() > ceiling:
        return LINEAR if low >= 0 else "decibels"
    # Most magnitudes lie near 0. Noise that is loud enough for positive logs does not.
    return LINEAR if low >= 0 and np.median(mel[:JUDGED_FRAMES]) < high / 8 else None


def kind_by_traits(mel: np.ndarray, spec: MelSpec) -> str | None:
    """The format that some seconds of (frames, bands) look like. None if it may be `spec`."""
    logs = excerpt(mel, spec)
    if len(logs) < LEAST_FRAMES or spec.bands < LEAST_BANDS:
        return None
    speech = Traits(logs, spec)
    if not speech.has_syllables:
        return None
    # A lower floor is usual in a plain log, but not where the floor is the end of a fixed scale.
    if spec.standardized and np.mean(mel[:JUDGED_FRAMES] < spec.band_floors - 1) > 0.3:
        return UNKNOWN
    return next((kind for kind, test in KINDS.items() if test(speech)), None)


class Traits:
    """Of (frames, bands) log magnitudes. The comments give the values of clean speech."""

    def __init__(self, logs: np.ndarray, spec: MelSpec) -> None:
        self.logs, self._spec = logs, spec
        self.low, self.high, self.means = logs.min(), logs.max(), logs.mean(axis=0)
        changes = logs - self.means
        level = changes.mean(axis=1)
        # Steady sounds and random numbers have no level that rises and falls over many frames.
        self.has_syllables = np.diff(level).var() < 0.4 * level.var()
        self.loudness = loudness(logs, spec)  # Under 0.3.
        self.movement = quarters(changes.std(axis=0))  # About 1.7.
        self.articulation = (changes - level[:, None]).std()  # Of the spectrum's shape: about 1.25.

    @functools.cached_property
    def roughness(self) -> np.ndarray:
        """The fine grain, against that of noise: 0.7 to 1.2, and less once it is blurred."""
        return grain(self.logs) / grain_of_noise(self._spec)

    @property
    def skew(self) -> float:
        """About 0. Steady noise under speech raises it, and clipping lowers it."""
        scores = (self.logs - self.means) / self.logs.std(axis=0).clip(1e-6)
        return quarters((scores**3).mean(axis=0))[1:].mean()


def within(low: float, values: np.ndarray | float, high: float) -> bool:
    return bool(low < np.min(values) and np.max(values) < high)


def starts_at_zero(mel: Traits) -> bool:
    """Scaled to 0..1 or 0..4. In a true mel, even the pauses would be at full scale."""
    return 0 <= mel.low < mel.high / 10


def is_standardized(mel: Traits) -> bool:
    centered = abs(mel.means.mean()) < 0.6 and mel.means.std() < 0.35
    return centered and within(0.6, mel.movement, 1.3) and mel.articulation > 0.4


def is_plus_minus_4(mel: Traits) -> bool:
    if not (within(-4.6, mel.logs, 4.6) and mel.articulation > 0.55):
        return False
    clipped = mel.low == -4 and np.mean(mel.logs == -4) > 0.005
    if clipped or mel.loudness < 1.2:
        return bool(clipped)
    return mel.roughness.max() < 0.85 and mel.movement.min() > 0.9 and abs(mel.skew) < 0.5


def is_power(mel: Traits) -> bool:
    """All is doubled, though a floor may flatten the quiet bands."""
    if not (mel.articulation > 1.7 and mel.movement.max() > 2.6):
        return False
    return mel.loudness > 2 or within(1.15, mel.roughness, 2.5)


def is_unnormalized(mel: Traits) -> bool:
    """Speech in every way, but with peaks some 24 dB or more above full scale."""
    return mel.loudness > 4.5 and mel.articulation > 0.8 and mel.movement.min() > 1


def is_narrow(mel: Traits) -> bool:
    """As if speech were divided by 2.3. Steady noise would hold some bands still."""
    ranged = within(-6.5, mel.logs, 0.8) and np.quantile(mel.logs, 0.02) > -5.2
    return ranged and within(0.5, mel.movement, 1) and 0.3 < mel.articulation < 0.75


def is_log10(mel: Traits) -> bool:
    """Loud music is as narrow, but keeps its grain. Blurred speech keeps less than this."""
    if not (is_narrow(mel) and abs(mel.skew) < 0.5):
        return False
    return within(0.3, mel.roughness[0], 0.58) and within(0.38, mel.roughness[1:], 0.58)


def is_blurred_log10(mel: Traits) -> bool:
    """Or else it is a blurred mel of noisy, heavily compressed speech."""
    return is_narrow(mel) and abs(mel.skew) < 0.5 and mel.roughness.max() < 0.58


KINDS = {
    UNKNOWN: starts_at_zero,
    STANDARDIZED: is_standardized,
    "plus_minus_4": is_plus_minus_4,
    "power": is_power,
    "htk": is_unnormalized,
    "log10": is_log10,
    PERHAPS_LOG10: is_blurred_log10,
}


def excerpt(mel: np.ndarray, spec: MelSpec) -> np.ndarray:
    """The frames around the loudest, less any digital silence, in the default definition's unit."""
    start = max(min(mel.max(axis=1).argmax() - JUDGED_FRAMES // 2, len(mel) - JUDGED_FRAMES), 0)
    logs = spec.to_log_magnitude(np.asarray(mel[start : start + JUDGED_FRAMES], np.float32))
    return logs[np.ptp(logs, axis=1) > 0.1] + (log_band_gains(spec.plain()) - log_band_gains(spec))


def loudness(logs: np.ndarray, spec: MelSpec) -> float:
    """The RMS that the loudest twentieth of the frames imply. A full-scale square wave has 1."""
    filters = mel_filters(spec)
    widths = filters.sum(axis=0) / filters.max(axis=0).clip(1e-12)  # In bins.
    energy = blas.matmul(np.exp(2 * (logs - log_band_gains(spec.plain())).clip(max=30)), widths)
    full_scale = spec.fft_size * np.sum(hann(spec.window_length) ** 2) / 2
    return math.sqrt(np.quantile(energy, 0.95) / full_scale)


def grain(logs: np.ndarray) -> np.ndarray:
    return quarters(np.median(np.abs(np.diff(np.diff(logs, 2, axis=0), axis=1)), axis=0))


@functools.cache
def grain_of_noise(spec: MelSpec) -> np.ndarray:
    noise = np.random.default_rng(0).standard_normal(256 * spec.hop_length, np.float32)
    return grain(spec.to_log_magnitude(log_mel(noise, spec))).clip(1e-3)


def quarters(by_band: np.ndarray) -> np.ndarray:
    return np.array([np.median(part) for part in np.array_split(by_band, 4)])

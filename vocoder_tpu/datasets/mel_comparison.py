"""Measuring a given mel against its recording's own: lag, level, spread and band frequencies."""

import dataclasses

import numpy as np

from vocoder_tpu.audio.mel import MelSpec, log_mel
from vocoder_tpu.audio.slicing import padded_slice

COMPARED_FRAMES = 1000
MAX_LAG = 8  # In half frames. At more than this, the mels no longer look alike at all.


def distances_by_lag(mel: np.ndarray, audio: np.ndarray, spec: MelSpec) -> dict[int, float]:
    """1 - the correlation with the audio's own mel. Empty if that changes too little to tell."""
    frames, half_hop = min(len(mel), COMPARED_FRAMES), spec.hop_length // 2
    if frames < 2 * MAX_LAG:
        return {}
    fine_spec = dataclasses.replace(spec, hop_length=half_hop)
    # Frame `2 * i + MAX_LAG` of `fine` is then centred where the model's frame `i` is.
    start = -MAX_LAG * half_hop + (0 if spec.centered else half_hop // 2)
    fine = log_mel(padded_slice(audio, start, (frames + MAX_LAG + 1) * spec.hop_length), fine_spec)
    # An odd hop is a little more than two halves.
    places = np.round(np.arange(frames) * spec.hop_length / half_hop).astype(int)[2:-2] + MAX_LAG
    given, fine = spec.to_log_magnitude(mel[2 : frames - 2]), spec.to_log_magnitude(fine)
    if fine[places].mean(axis=1).std() < 0.3:
        return {}

    def unit(values: np.ndarray) -> np.ndarray:
        changes = values - values.mean(axis=0)
        return changes / (np.linalg.norm(changes) + 1e-9)

    lags, given = range(-MAX_LAG, MAX_LAG + 1), unit(given)
    return {lag: 1 - float(np.vdot(given, unit(fine[places - lag]))) for lag in lags}


def log_magnitudes(
    mel: np.ndarray, audio: np.ndarray, spec: MelSpec, delay: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Those of a given mel, and those of the same frames of the audio's own."""
    own = log_mel(padded_slice(audio, -delay, len(mel) * spec.hop_length), spec)[: len(mel)]
    return spec.to_log_magnitude(mel), spec.to_log_magnitude(own)


def level_gap(given: np.ndarray, own: np.ndarray, spec: MelSpec) -> float:
    """How much louder the audio is, away from the floor and from the frames that blur it."""
    audible = np.minimum(given, own) > spec.to_log_magnitude(spec.band_floors) + 0.5
    inner = audible & np.roll(audible, 2, axis=0) & np.roll(audible, -2, axis=0)
    return float((own - given)[inner].mean()) if inner.any() else 0.0


def log_spread(given: np.ndarray, own: np.ndarray) -> float:
    """The log of the ratio of their standard deviations, which another log base changes."""
    return float(np.log(given.std() / own.std() + 1e-9))


def band_shift(given: np.ndarray, own: np.ndarray) -> float:
    """How many bands away a band's best match lies."""
    # Less their loudness, so that the best match is the band at the same frequency.
    shapes, bands = [x - x.mean(axis=1, keepdims=True) for x in (given, own)], own.shape[1]
    correlations = np.nan_to_num(np.corrcoef(np.hstack(shapes), rowvar=False)[:bands, bands:])
    return float(np.median(np.abs(correlations.argmax(axis=1) - np.arange(bands))))

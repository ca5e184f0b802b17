"""From any samples to usable mono ones."""

import numpy as np
import soxr

from vocoder_tpu.base import blas
from vocoder_tpu.base.errors import Refusal

MAX_PEAK = 64.0  # Float audio may overshoot 1. Far beyond that, it is unscaled integers.
# Channels cancel if their sum has under this share of their energy. Unrelated ones keep all of it.
CANCELLING = 0.25


class UnusableAudio(Refusal):
    """One recording cannot be used. The message is the cause, without the name."""


def to_mono(audio: np.ndarray) -> np.ndarray:
    """(samples,) or (samples, channels) -> (samples,). Channels that would cancel are inverted."""
    peak = np.abs(audio).max(initial=0)
    if not np.isfinite(peak):
        raise UnusableAudio("it has NaN or infinite samples")
    if peak > MAX_PEAK:
        raise UnusableAudio(f"its samples reach {peak:g}, where full scale is 1")
    if audio.ndim == 1 or audio.shape[1] == 1:
        return audio.ravel()
    products = blas.matmul(audio.T, audio)
    if products.sum() < CANCELLING * products.trace():
        signs = np.where(products[products.diagonal().argmax()] < 0, -1, 1).astype(audio.dtype)
        audio = audio * (signs * signs[0])
    return audio.mean(axis=1)


def resample(audio: np.ndarray, from_rate: float, to_rate: int) -> np.ndarray:
    return audio if from_rate == to_rate else soxr.resample(audio, from_rate, to_rate)

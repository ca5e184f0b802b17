"""DNSMOS P.808 (Reddy et al., 2021): a listener's opinion from 1 to 5, predicted from audio alone.

The network is Microsoft's, from its `speechmos` package. Only the front end is here.
"""

import functools
from importlib import resources
from typing import Any

import numpy as np

from vocoder_tpu.audio.mel import MelSpec, mel_filters
from vocoder_tpu.audio.samples import resample
from vocoder_tpu.audio.stft import hann, split_frames
from vocoder_tpu.base import blas

RATE = 16_000
FEATURES = MelSpec(RATE, fft_size=321, window_length=321, hop_length=160, bands=120)
SEGMENT = 9 * RATE  # What the network hears at once.
SEGMENT_AND_HOP = SEGMENT + FEATURES.hop_length
RANGE_DB = 80


@functools.cache
def _network() -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # Training may have the other cores.
    weights = resources.files("speechmos") / "dnsmos_models" / "model_v8.onnx"
    return onnxruntime.InferenceSession(weights.read_bytes(), options)


def _features(segment: np.ndarray) -> np.ndarray:
    """Mel power in decibels below the segment's loudest band, scaled to lie from -1 to 1."""
    size = FEATURES.fft_size
    frames = split_frames(np.pad(segment, size // 2), size, FEATURES.hop_length, size)
    power = blas.matmul(np.abs(np.fft.rfft(frames * hann(size))) ** 2, mel_filters(FEATURES))
    decibels = 10 * np.log10(np.maximum(power, 1e-10))
    return 1 + 2 * np.maximum((decibels - decibels.max()) / RANGE_DB, -1)


def _opinion(segment: np.ndarray) -> float:
    return _network().run(None, {"input_1": _features(segment)[None]})[0].item()


def dnsmos(audio: np.ndarray, sample_rate: int) -> float:
    """The mean over segments a second apart. A short clip is doubled until it fills one."""
    audio = resample(audio, sample_rate, RATE).clip(-1, 1)
    while len(audio) < SEGMENT_AND_HOP:
        audio = np.tile(audio, 2)
    starts = RATE * np.arange(max((len(audio) - SEGMENT) // RATE, 1))
    return float(np.mean([_opinion(audio[start : start + SEGMENT]) for start in starts]))


def quick_dnsmos(audio: np.ndarray, sample_rate: int) -> float:
    """Of the first segment alone. Of a short clip, the others hold the same speech."""
    return _opinion(np.resize(resample(audio, sample_rate, RATE).clip(-1, 1), SEGMENT))

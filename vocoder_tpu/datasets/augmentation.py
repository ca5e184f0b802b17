"""Making a little speech go further: other speeds, other levels, and blurred mels."""

import math

import numpy as np
import scipy.ndimage

from vocoder_tpu.audio.mel import MelSpec, log_mel
from vocoder_tpu.audio.samples import resample
from vocoder_tpu.base.arrays import ceil_div
from vocoder_tpu.datasets.batch import Augmentation, Batch, SliceShape

SPEED_STEPS = 64  # A speed is a multiple of 1/64: a resampler is quickest on a simple ratio.
UNCHANGED_SHARE = 0.25  # Of the slices, which keep their speed.
# The standard deviations of a blur, in frames and in bands, are drawn from between these.
LEAST_BLUR, MOST_BLUR = (0.3, 0.2), (1.5, 1.1)
MOST_NOISE = 0.05


def frames_to_read(settings: Augmentation, shape: SliceShape, spec: MelSpec) -> int:
    """Enough for a slice and its context at the highest speed."""
    half = settings.max_speed * (shape.frames / 2 + shape.context + margin(spec))
    return shape.frames + 2 * math.ceil(half - shape.frames / 2 + 1)


def augment(
    wide: Batch, settings: Augmentation, shape: SliceShape, spec: MelSpec, rng: np.random.Generator
) -> Batch:
    """The example in the middle of `frames_to_read` frames, with a mel made anew."""
    hop, spare = spec.hop_length, margin(spec)
    steps = int(SPEED_STEPS * settings.max_speed ** rng.uniform(-1, 1))
    steps = SPEED_STEPS if rng.random() < UNCHANGED_SHARE else steps
    speed, gain = steps / SPEED_STEPS, 10 ** (rng.uniform(-1, 1) * settings.max_gain_db / 20)
    frames = shape.frames + 2 * (shape.context + spare)
    start = int(len(wide.audio) - frames * hop * speed) // 2
    audio = resample(wide.audio[start:], steps, SPEED_STEPS)[: frames * hop]
    # No louder than full scale, unless the recording was.
    audio = audio * np.float32(min(gain, max(1 / (np.abs(audio).max() + 1e-9), 1)))
    mel = log_mel(audio, spec)[:frames]
    if rng.random() < settings.blurred_share:
        mel = scipy.ndimage.gaussian_filter(mel, rng.uniform(LEAST_BLUR, MOST_BLUR), mode="nearest")
        # A real prediction is no exact blur, so undoing one must not amplify its errors.
        mel += MOST_NOISE * rng.random() ** 2 * rng.standard_normal(mel.shape, np.float32)
    first, f0 = spare + shape.context, None
    if wide.f0 is not None:
        centres = start / hop + (first + 0.5 + np.arange(shape.frames)) * speed - 0.5
        f0 = (speed * interpolate_f0(wide.f0, centres)).astype(np.float32)
    return Batch(mel[spare:-spare], audio[first * hop : (first + shape.frames) * hop], f0)


def margin(spec: MelSpec) -> int:
    """Frames at each end whose mel would be of padding, and not of the recording."""
    return ceil_div(spec.fft_size, 2 * spec.hop_length)


def interpolate_f0(f0: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """An unvoiced frame's 0 must not pull on its neighbours."""
    places = np.arange(len(f0))
    voiced = np.interp(frames, places, f0 > 0)
    return np.where(voiced >= 0.5, np.interp(frames, places, f0) / np.maximum(voiced, 0.5), 0)

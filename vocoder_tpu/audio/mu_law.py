"""WaveGRU's coding of audio: halved, pre-emphasised, then 8-bit mu-law."""

import numpy as np

from vocoder_tpu.base.arrays import Array

NUM_CODES = 256
START_CODE = 127
PRE_EMPHASIS = 0.86
HEADROOM = 2  # Pre-emphasis can nearly double a peak.
MU = NUM_CODES - 1

_levels = np.linspace(-1, 1, NUM_CODES)
# Audio is the running sum `y[n] = CODE_VALUES[code[n]] + PRE_EMPHASIS * y[n - 1]`.
CODE_VALUES = np.asarray(
    HEADROOM * np.sign(_levels) * np.expm1(np.abs(_levels) * np.log1p(MU)) / MU, np.float32
)


def encode(audio: Array) -> Array:
    """(..., samples) -> int32 codes, with silence assumed before the first sample."""
    xp = audio.__array_namespace__()
    previous = xp.concatenate([xp.zeros_like(audio[..., :1]), audio[..., :-1]], axis=-1)
    x = xp.clip((audio - PRE_EMPHASIS * previous) / HEADROOM, -1, 1)
    level = xp.sign(x) * xp.log1p(MU * xp.abs(x)) / float(np.log1p(MU))
    return xp.floor((level + 1) * (MU / 2) + 0.5).astype(np.int32)

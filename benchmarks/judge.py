"""Scores a voice by two MOS predictors, beside PESQ and STOI.

Distill-MOS (Stahl and Gamper, 2025) needs PyTorch, and
`pip install --no-deps distillmos xls-r-sqa`.
"""

import functools
import sys
import types
from typing import Any

import numpy as np

from vocoder_tpu.audio.samples import resample

RATE = 16_000


@functools.cache
def distill_model() -> Any:
    # Only its command line uses torchaudio, whose wheels do not load beside PyTorch's CPU build.
    sys.modules.setdefault("torchaudio", types.ModuleType("torchaudio"))
    import distillmos

    return distillmos.ConvTransformerSQAModel().eval()


def distill_mos(audio: np.ndarray, sample_rate: int = RATE) -> float:
    import torch

    with torch.no_grad():
        samples = torch.tensor(resample(audio, sample_rate, RATE).clip(-1, 1))
        return distill_model()(samples[None]).item()

import numpy as np
import pytest

from tests.speech import RATE, sample
from vocoder_tpu.evaluation.dnsmos import dnsmos, quick_dnsmos


def noisy():
    return sample() + np.random.default_rng(0).normal(0, 0.02, len(sample())).astype("f")


@pytest.mark.parametrize(
    ("audio", "recorded"),
    [
        (sample, 4.02714),
        (noisy, 2.50989),
        (lambda: sample(seconds=1), 3.01616),
        (lambda: np.concatenate([sample(1), sample(2), sample(3)])[: 12 * RATE], 4.13829),
    ],
    ids=["clean", "noisy", "short", "long"],
)
def test_it_gives_what_microsofts_own_code_gave(audio, recorded):
    """Recorded from `speechmos.dnsmos.run` 0.0.1.1, which computes its features with librosa."""
    assert dnsmos(audio(), RATE) == pytest.approx(recorded, abs=1e-3)


@pytest.mark.parametrize("audio", [sample, noisy])
def test_one_segment_stands_for_a_short_clip(audio):
    assert quick_dnsmos(audio(), RATE) == pytest.approx(dnsmos(audio(), RATE), abs=0.15)

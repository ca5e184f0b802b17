import numpy as np
import pytest

from tests.speech import RATE, write
from vocoder_tpu.audio.mel import MelSpec, log_mel
from vocoder_tpu.audio.pitch import track_pitch
from vocoder_tpu.datasets.batch import Augmentation, SliceShape
from vocoder_tpu.datasets.holdout import split_corpus
from vocoder_tpu.datasets.prepare import DataRequest, prepare
from vocoder_tpu.datasets.slices import Slices

SPEC, SHAPE = MelSpec(), SliceShape(frames=30, context=5, f0=True)
ROWS = range(16)


def vibrato():
    time = np.arange(12 * RATE) / RATE
    phase = np.cumsum(200 + 30 * np.sin(2 * np.pi * 2 * time)) / RATE
    return (0.2 * (phase % 1 - 0.5)).astype("f")


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = write(tmp_path_factory.mktemp("vibrato") / "a.wav", vibrato()).parent
    return prepare(DataRequest(str(folder)), SPEC, f0=True)


def slices(corpus, **settings):
    return Slices(corpus, split_corpus(corpus)[0], SHAPE, len(ROWS), 0, Augmentation(**settings))


def test_audio_mel_and_f0_change_together(corpus):
    batch = slices(corpus, max_speed=1.5, max_gain_db=10).batch(0, ROWS)
    for mel, audio, f0 in zip(*batch):
        np.testing.assert_allclose(mel[7:-7], log_mel(audio, SPEC)[2:-2], atol=1e-3)
        cents = 1200 * np.log2(np.maximum(f0, 1) / track_pitch(audio, RATE, 256).clip(1))
        assert np.median(np.abs(cents)) < 15
    assert batch.f0.min() < 150 and batch.f0.max() > 260
    assert np.ptp(20 * np.log10(batch.audio.std(axis=1))) > 10


def test_a_blurred_mel_keeps_its_audio(corpus):
    plain, blurred = (slices(corpus, blurred_share=share).batch(0, ROWS) for share in (0, 1))
    np.testing.assert_array_equal(blurred.audio, plain.audio)
    assert np.abs(np.diff(blurred.mel)).mean() < 0.9 * np.abs(np.diff(plain.mel)).mean()


def test_it_follows_from_the_seed_and_the_step_however_the_batch_is_shared(corpus):
    settings = {"max_speed": 1.3, "max_gain_db": 6, "blurred_share": 0.5}
    whole, share = (slices(corpus, **settings).batch(7, rows) for rows in (ROWS, ROWS[9:]))
    for ours, expected in zip(share, whole):
        np.testing.assert_array_equal(ours, expected[9:])


def test_given_mels_are_never_replaced(tmp_path):
    audio = vibrato()[: 3 * RATE]
    write(tmp_path / "a.wav", audio)
    np.save(tmp_path / "a.npy", log_mel(audio, SPEC) + np.float32(0.01))
    corpus = prepare(DataRequest(str(tmp_path)), SPEC, f0=True)
    plain, augmented = (slices(corpus, max_speed=speed).batch(0, ROWS) for speed in (1, 1.5))
    np.testing.assert_array_equal(augmented.mel, plain.mel)

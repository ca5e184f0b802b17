import numpy as np
import pytest
import scipy.signal

from vocoder_tpu.audio.mel import MelSpec, mel_l1
from vocoder_tpu.evaluation import metrics

RATE = 22050
SILENCE = np.zeros(RATE, np.float32)


def noise(samples, level=0.1, seed=0):
    return np.random.default_rng(seed).normal(0, level, samples).astype(np.float32)


def voice(hz):
    phase = 2 * np.pi * hz * np.arange(RATE) / RATE
    return (0.1 * sum(np.sin(k * phase) / k for k in range(1, 9))).astype(np.float32)


def test_mel_l1_of_a_gain_is_its_log():
    audio = noise(RATE)
    assert mel_l1(audio, audio / 2, MelSpec()) == pytest.approx(np.log(2), rel=1e-4)


def test_mel_l1_hears_above_the_models_top_band():
    audio = noise(RATE, 0.01)
    whistle = np.hanning(RATE) * np.sin(2 * np.pi * 10_000 * np.arange(RATE) / RATE)
    assert mel_l1(audio, (audio + whistle).astype(np.float32), MelSpec()) > 0.05


def test_stft_error_matches_scipy(sentence):
    noisy = sentence + noise(len(sentence), 0.01)
    errors = []
    for fft_size, hop, length in (1024, 120, 600), (2048, 240, 1200), (512, 50, 240):
        stft = scipy.signal.ShortTimeFFT.from_window("hann", 1, length, length - hop, mfft=fft_size)
        real, fake = (
            abs(stft.stft(audio, 0, len(audio) // hop + 1, padding="even")).clip(1e-4)
            for audio in (sentence, noisy)
        )
        convergence = np.sqrt(((real - fake) ** 2).sum() / (real**2).sum())
        errors.append(convergence + abs(np.log(real) - np.log(fake)).mean())
    assert metrics.stft_error(sentence, noisy) == pytest.approx(np.mean(errors), rel=1e-3)


def test_pesq_is_wide_band_at_16_khz(sentence):
    library = pytest.importorskip("pesq")
    assert metrics.pesq(sentence, sentence, RATE) == pytest.approx(4.644, abs=1e-3)
    noisy = sentence + noise(len(sentence), 0.002)
    pair = (scipy.signal.resample_poly(audio, 320, 441) for audio in (sentence, noisy))
    expected = library.pesq(16000, *pair, "wb")
    assert metrics.pesq(sentence, noisy, RATE) == pytest.approx(expected, abs=0.03)


def test_pesq_is_undefined_without_enough_sound(sentence):
    pytest.importorskip("pesq")
    assert metrics.pesq(SILENCE, SILENCE, RATE) is None
    assert metrics.pesq(sentence, 0 * sentence, RATE) is None
    assert metrics.pesq(voice(200)[:2205], voice(200)[:2205], RATE) is None


def test_pesq_refuses_what_could_crash_it():
    with pytest.raises(ValueError, match="at most 15 s"):
        metrics.pesq(np.tile(SILENCE, 20), np.tile(SILENCE, 20), RATE)


def test_stoi_spans_noise_to_the_recording(sentence):
    assert metrics.stoi(sentence, sentence / 2, RATE) == pytest.approx(1)
    assert metrics.stoi(sentence, noise(len(sentence)), RATE) < 0.5


@pytest.mark.parametrize(
    "audio",
    [SILENCE, noise(RATE, 1e-5), noise(256), np.concatenate([noise(2205), SILENCE])],
    ids=["silence", "dither", "one frame", "a burst in silence"],
)
def test_stoi_is_undefined_without_enough_sound(audio, recwarn):
    assert metrics.stoi(audio, audio, RATE) is None
    assert not recwarn


def test_a_semitone_is_a_hundred_cents():
    pitch, voicing = metrics.pitch_errors(voice(200), voice(200 * 2 ** (1 / 12)), RATE, 256)
    assert pitch == pytest.approx(100, abs=8)
    assert voicing < 0.03


def test_lost_and_added_voicing_count_alike_and_not_as_pitch_error():
    real = np.concatenate([voice(200), voice(200), SILENCE, SILENCE])
    fake = np.concatenate([voice(200), SILENCE, SILENCE, voice(400)])
    pitch, voicing = metrics.pitch_errors(real, fake, RATE, 256)
    assert pitch < 15
    assert voicing == pytest.approx(0.5, abs=0.02)
    assert metrics.pitch_errors(voice(200), SILENCE, RATE, 256)[0] is None

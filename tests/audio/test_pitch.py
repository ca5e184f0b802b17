import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from vocoder_tpu.audio.pitch import track_pitch


def voice(f0, rate):
    """A harmonic tone along a curve given at every sample."""
    phase = 2 * np.pi * np.cumsum(f0) / rate
    return (0.1 * sum(np.sin(k * phase) / k for k in range(1, 9))).astype(np.float32)


@pytest.mark.parametrize("rate, hop", [(16000, 200), (22050, 256), (24000, 480), (44100, 512)])
@pytest.mark.parametrize("start, end", [(60, 240), (600, 150)])
def test_follows_a_glide_at_frame_centres(rate, hop, start, end):
    truth = np.geomspace(start, end, rate)
    f0 = track_pitch(voice(truth, rate), rate, hop)
    assert f0.dtype == np.float32 and f0.shape == (rate // hop,)
    cents = 1200 * np.log2(f0[5:-5] / truth[hop // 2 :: hop][: len(f0)][5:-5])
    assert abs(cents).max() < 20
    assert abs(cents.mean()) < 7  # Half a frame early or late is 14 cents or more.


def sung_vowel(f0, rate, formants):
    """Falling harmonics through resonances. A singer raises the first to meet a high note."""
    harmonics = np.arange(1, 8000 / f0.mean())[:, None]
    hz, gains = harmonics * f0, 1 / harmonics
    for formant in (max(formants[0], f0.mean()), *formants[1:]):
        gains = gains * formant**2 / np.abs(formant**2 - hz**2 + 1j * hz * (80 + formant / 30))
    audio = np.sum(gains * np.sin(2 * np.pi * harmonics * np.cumsum(f0) / rate), axis=0)
    return (0.3 * audio / np.abs(audio).max()).astype(np.float32)


@pytest.mark.parametrize("formants", [(800, 1150, 2900), (300, 2100, 2950), (325, 700, 2700)])
def test_follows_vibrato_from_a_basss_low_c_to_a_sopranos_high_one(formants):
    rate, hop = 44100, 512
    vibrato = 2 ** (np.sin(2 * np.pi * 5.5 * np.arange(40 * hop) / rate) / 24)  # 50 cents each way.
    for note in 65.4 * 2 ** np.arange(0, 4.1, 0.5):
        f0 = track_pitch(sung_vowel(note * vibrato, rate, formants), rate, hop)
        cents = 1200 * np.log2((f0 / (note * vibrato[hop // 2 :: hop]))[4:-4])
        assert np.median(abs(cents)) < 15 and abs(cents).max() < 35


def test_noise_and_silence_between_tones_are_unvoiced():
    rate, part = 24000, 12000
    noise = np.random.default_rng(0).normal(0, 0.05, part)
    low, high = (voice(np.full(part, hz), rate) for hz in (110, 330))
    audio = np.concatenate([low, noise, high, np.zeros(part)]).astype(np.float32)
    f0 = track_pitch(audio, rate, 240).reshape(4, 50)
    expected = np.broadcast_to([[110], [0], [330], [0]], f0.shape)
    np.testing.assert_allclose(f0[:, 5:-5], expected[:, 5:-5], rtol=0.01)
    assert not ((f0 > 130) & (f0 < 290)).any()


@pytest.mark.parametrize("samples", [0, 1, 255, 256, 511, 22050])
def test_silence_of_any_length(samples):
    f0 = track_pitch(np.zeros(samples, np.float32), 22050, 256)
    np.testing.assert_array_equal(f0, np.zeros(samples // 256, np.float32), strict=True)


def test_one_frame_of_sound():
    (f0,) = track_pitch(voice(np.full(256, 220), 22050), 22050, 256)
    assert f0 == 0 or f0 == pytest.approx(220, rel=0.2)


def test_threads_do_not_disturb_each_other():
    clips = [voice(np.full(22050, hz), 22050) for hz in range(100, 420, 20)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda clip: track_pitch(clip, 22050, 256), clips))
    np.testing.assert_array_equal(together, [track_pitch(clip, 22050, 256) for clip in clips])


def test_needs_no_jax():
    code = (
        "import sys, numpy; from vocoder_tpu.audio.pitch import track_pitch;"
        "track_pitch(numpy.zeros(999), 16000, 200); assert 'jax' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)

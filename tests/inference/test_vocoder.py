import functools
import threading
import tracemalloc

import jax
import numpy as np
import pytest

from tests.small_models import MEL, MODELS, random_mel, random_params
from vocoder_tpu.audio.mel import MelSpec
from vocoder_tpu.base.errors import Refusal
from vocoder_tpu.inference.vocoder import Vocoder

GANS = [name for name in MODELS if name != "wavegru"]


@functools.cache
def small(name):
    return Vocoder(MODELS[name], random_params(MODELS[name]))


def chunks_of(values, seed, longest):
    cuts = np.cumsum(np.random.default_rng(seed).integers(0, longest + 1, 4 * len(values)))
    return np.split(values, cuts[cuts < len(values)])


def in_one_pass(model, mel, seed=0):
    """As training runs the generator, with no windows."""
    context = [(model.slice_context, model.slice_context), (0, 0)]
    padded = np.pad(mel, context, constant_values=MelSpec().silence)[None]
    keys = jax.random.key(seed)[None]
    return jax.jit(model.apply)({"params": random_params(model)}, padded, keys).audio[0]


def decibels(expected, actual):
    return 10 * np.log10(np.sum(expected**2) / (np.sum((expected - actual) ** 2) + 1e-20))


@pytest.mark.parametrize("name", GANS)
@pytest.mark.parametrize("frames", [1, 133])
def test_windows_give_what_one_pass_gives_edges_included(name, frames):
    mel = random_mel(frames)
    expected = in_one_pass(MODELS[name], mel, seed=3)
    assert expected.shape == (frames * MEL.hop_length,)
    assert 0.003 < np.std(expected) < 0.7
    # Rounding in a predicted F0 adds up in the phase.
    tolerance = 2e-4 if name.startswith("hift") else 1e-5
    np.testing.assert_allclose(small(name)(mel, seed=3), expected, atol=tolerance)


@pytest.mark.parametrize("name", GANS)
@pytest.mark.parametrize("longest", [1, 30])
def test_a_stream_equals_the_whole(name, longest):
    mel = random_mel(133)
    f0 = np.where(np.arange(133) % 40 < 30, np.linspace(90, 400, 133), 0)
    whole = {"f0": f0} if name.startswith("hift") else {}
    chunked = {"f0": iter(chunks_of(f0, 1, 9))} if whole else {}
    pieces = small(name).stream(chunks_of(mel, 0, longest), seed=5, **chunked)
    np.testing.assert_allclose(
        np.concatenate(list(pieces)), small(name)(mel, 5, **whole), atol=1e-5
    )


@pytest.mark.parametrize("name", ["hift", "hift_interpolated"])
def test_a_hift_stream_keeps_its_own_phase_for_ten_seconds(name):
    mel = random_mel(10 * MEL.sample_rate // MEL.hop_length)
    streamed = np.concatenate(list(small(name).stream(chunks_of(mel, 0, 8))))
    assert decibels(small(name)(mel), streamed) > 40


@pytest.mark.parametrize("name", MODELS)
def test_a_stream_yields_as_soon_as_its_lookahead_has_come(name):
    vocoder, taken = small(name), []
    frames = (taken.append(frame) or frame[None] for frame in random_mel(40))
    pieces = vocoder.stream(frames)
    for done in range(1, 6):
        assert len(next(pieces)) == MEL.hop_length
        assert len(taken) == done + vocoder.lookahead_frames


@pytest.mark.parametrize("name", ["hifigan_padded", "hift"])
def test_a_batch_gives_what_each_clip_gives_alone(name):
    mels = [random_mel(frames, seed=frames) for frames in (3, 133, 7)]
    for mel, audio in zip(mels, small(name).many(mels), strict=True):
        np.testing.assert_allclose(audio, small(name)(mel), atol=2e-4)


@pytest.mark.parametrize("cores", [1, 3, 64])
@pytest.mark.parametrize("name", ["hifigan_padded", "hift"])
def test_the_audio_does_not_depend_on_the_cores(name, cores, monkeypatch):
    mel = random_mel(1001)
    expected = small(name)(mel)
    monkeypatch.setattr("vocoder_tpu.inference.renderer.usable_cores", lambda: cores)
    vocoder = Vocoder(MODELS[name], random_params(MODELS[name]))
    np.testing.assert_allclose(vocoder(mel), expected, atol=1e-5)


def test_a_paused_stream_keeps_no_threads(monkeypatch):
    """They would be joined wherever the collector met the stream, perhaps under their own lock."""
    monkeypatch.setattr("vocoder_tpu.inference.renderer.usable_cores", lambda: 2)
    vocoder = Vocoder(MODELS["hifigan"], random_params(MODELS["hifigan"]))
    before, pieces = set(threading.enumerate()), vocoder.stream([random_mel(2000)])
    next(pieces)
    assert set(threading.enumerate()) <= before


@pytest.mark.parametrize("name", ["hift", "wavegru"])
def test_the_seed_fixes_the_noise(name):
    first, again, other = (small(name)(random_mel(6), seed) for seed in (1, 1, 2))
    assert first.shape == (6 * MEL.hop_length,)
    np.testing.assert_array_equal(first, again)
    assert np.abs(first - other).max() > 1e-5


def test_at_temperature_zero_the_seed_does_not_matter():
    first, other = (small("wavegru")(random_mel(6), seed, temperature=0) for seed in (1, 2))
    np.testing.assert_array_equal(first, other)


def test_working_memory_does_not_grow_with_length():
    def overhead(frames):
        mel = random_mel(frames)
        tracemalloc.start()
        audio = small("hifigan")(mel)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak - audio.nbytes

    small("hifigan").warm_up()
    assert overhead(60 * 1024) < overhead(1024) + 200_000


@pytest.mark.parametrize("name", ["hifigan", "hift", "wavegru"])
def test_new_lengths_cost_no_compilation(name, caplog):
    vocoder = small(name)
    vocoder.warm_up()
    with jax.log_compiles():
        for frames in (2, 17, 77, 300, 1001):
            vocoder.mel(vocoder(random_mel(frames)), 16000)
        assert not caplog.records
        jax.jit(lambda x: x + 1)(1)
        assert caplog.records


def test_mel_takes_integers_stereo_and_other_rates():
    def tones(rate):
        return (
            np.sin(2 * np.pi * np.arange(100, 3500, 170)[:, None] * np.arange(rate) / rate).sum(0)
            / 30
        )

    vocoder = small("hifigan")
    expected = vocoder.mel(tones(8000), 8000)
    stereo = (tones(44100)[:, None] * [1.4, 0.6] * 32768).astype(np.int16)
    np.testing.assert_allclose(
        vocoder.mel(stereo, 44100)[3:-3, :-1], expected[3:-3, :-1], atol=0.02
    )


@pytest.mark.parametrize(
    ("name", "mel", "options", "message"),
    [
        ("hifigan", random_mel(9).T, {}, r"takes \(frames, 12\)"),
        ("hifigan", random_mel(0), {}, "no frames"),
        ("hifigan", random_mel(9) * np.nan, {}, "NaN"),
        ("hifigan", random_mel(9) * 8.686, {}, "decibels.*natural log of 12 Slaney bands"),
        ("hifigan", np.exp(random_mel(9)), {}, "linear magnitudes"),
        ("hifigan", random_mel(9), {"f0": np.ones(9)}, "takes no f0"),
        ("hifigan", random_mel(9), {"temperature": 0.5}, "no temperature"),
        ("hift", random_mel(9), {"f0": np.ones(8)}, "each of 9 frames"),
        ("hift", random_mel(9), {"f0": np.full(9, np.nan)}, "no NaN"),
        ("wavegru", random_mel(9), {"temperature": -1}, "0 or more"),
    ],
)
def test_bad_input_is_refused(name, mel, options, message):
    with pytest.raises(Refusal, match=message):
        small(name)(mel, **options)


def test_an_acoustic_models_overshoot_is_accepted():
    mel = random_mel(4)
    mel[0, :2] = MelSpec().silence - 2, MEL.ceiling + 1
    assert np.isfinite(small("hifigan")(mel)).all()

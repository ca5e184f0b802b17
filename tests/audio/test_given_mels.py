import dataclasses

import numpy as np
import pytest
import scipy.ndimage
import scipy.signal

from tests.speech import RATE, sample
from vocoder_tpu.audio.given_mels import GivenMels
from vocoder_tpu.audio.mel import MelSpec, log_mel
from vocoder_tpu.audio.mel_formats import DEFINITIONS, named_format
from vocoder_tpu.base.errors import Refusal
from vocoder_tpu.inference.arguments import MelArguments

SPEC = MelSpec()


def loud_speech(number):
    return sample(number) / np.abs(sample(number)).max()


def made_as(name, number=1):
    mel = log_mel(loud_speech(number), SPEC)
    if name in ("standardized", "linear", "0 to 1"):
        standardized, unit = (mel - mel.mean(0)) / mel.std(0), ((mel + 9.2) / 11.5).clip(0, 1)
        return {"standardized": standardized, "linear": np.exp(mel), "0 to 1": unit}[name]
    return log_mel(loud_speech(number), named_format(name, SPEC))


@pytest.mark.parametrize("number", [1, 5, 9])
@pytest.mark.parametrize(
    ("name", "message"),
    [
        *((name, f"--mel_format={name}") for name in ("log10", "htk", "power", "plus_minus_4")),
        ("decibels", "--mel_format=decibels"),
        ("parallel_wavegan", "parallel_wavegan"),
        ("coqui", "coqui"),
        ("standardized", "a standardized mel"),
        ("linear", "linear magnitudes"),
        ("0 to 1", "another kind"),
    ],
)
def test_a_foreign_mel_is_refused_with_its_kind(name, message, number):
    mel = made_as(name, number)
    with pytest.raises(Refusal, match=message):
        GivenMels(SPEC).check(mel)
    with pytest.raises(Refusal):
        list(MelArguments(SPEC, None, None).chunks(np.array_split(mel, 50)))


@pytest.mark.parametrize("name", ["log10", "coqui", "parallel_wavegan"])
def test_the_default_definition_is_refused_where_another_is_expected(name):
    for given in (GivenMels(SPEC, name), GivenMels(named_format(name, SPEC))):
        with pytest.raises(Refusal, match="another kind"):
            given.check(log_mel(loud_speech(1), SPEC))


def test_a_blurred_log10_mel_is_pointed_out(capsys):
    GivenMels(SPEC).check(scipy.ndimage.gaussian_filter(made_as("log10"), 1))
    assert "--mel_format=log10" in capsys.readouterr().err


def speech_as_it_comes(rng):
    audio = loud_speech(rng.integers(1, 12))
    if rng.random() < 0.3:
        room = rng.normal(size=9000) * np.exp(-np.arange(9000) / rng.uniform(700, 3000))
        audio = scipy.signal.fftconvolve(audio, room / np.linalg.norm(room))
    if rng.random() < 0.5:
        audio = audio + 10 ** rng.uniform(-3, -1) * rng.normal(size=len(audio))
    if rng.random() < 0.3:
        audio = (audio * 10 ** rng.uniform(0, 2)).clip(-1, 1)
    if rng.random() < 0.2:
        audio = audio * (np.arange(len(audio)) // 9000 % 2)
    return audio / np.abs(audio).max()


def other_sound(rng):
    """Tones, tunes and noise, steady or not."""
    time = np.arange(3 * RATE) / RATE
    notes = np.repeat(rng.uniform(50, 900, rng.choice([1, 10])), len(time))[:: rng.choice([1, 10])]
    hz = np.resize(notes, len(time)) * 2 ** (rng.choice([0, 0.03]) * np.sin(35 * time))
    phase = 2 * np.pi * np.cumsum(hz) / RATE
    waves = np.sin(phase), scipy.signal.sawtooth(phase), scipy.signal.square(phase)
    wave = [*waves, rng.uniform(-1, 1, len(time)), 0 * time][rng.integers(5)]
    return wave * np.exp(rng.choice([0, 1, 2]) * (np.sin(rng.uniform(3, 30) * time) - 1))


@pytest.mark.parametrize("seed", range(30))
def test_true_mels_and_blurred_ones_of_speech_are_never_refused(seed):
    rng = np.random.default_rng(seed)
    spec = [SPEC, *DEFINITIONS.values()][seed % 7] if seed % 2 else SPEC
    speech, other, given = speech_as_it_comes(rng), other_sound(rng), GivenMels(spec)
    for level in (1e-3, 0.1, 0.4, 1, 4):
        given.check(log_mel((level * other).astype("f"), spec))
        mel = log_mel((level * speech).astype("f"), spec)
        for blur in (0, 0.5, (1, 0.7), 2):
            given.check(scipy.ndimage.gaussian_filter(mel, blur))
        given.check(mel[200:201])


def test_the_models_own_format_is_taken_on_trust():
    mel = log_mel(60 * loud_speech(1), SPEC)
    with pytest.raises(Refusal, match="--mel_format=own"):
        GivenMels(SPEC).check(mel)
    GivenMels(SPEC, "own").check(mel)


@pytest.mark.parametrize(
    ("name", "error"),
    [
        *((name, 1e-5) for name in ("log10", "decibels", "plus_minus_4")),
        *((name, 0.13) for name in ("power", "htk", "parallel_wavegan")),
        ("coqui", 0.2),
    ],
)
def test_a_converted_mel_is_near_the_models_own(name, error):
    given, audio = GivenMels(SPEC, name), loud_speech(2)
    mel = log_mel(audio, given.source)
    given.check(mel)
    expected = log_mel(audio, dataclasses.replace(SPEC, centered=given.source.centered))
    assert np.abs(given.convert(mel) - expected)[expected > -8].mean() < error


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("vocos", r"Fine-tune.*--config\.mel\.scale=htk"),
        ("standardized", r"mel \* std \+ mean"),
        ("log11", "Use one of own, hifigan"),
    ],
)
def test_what_cannot_be_converted_says_what_to_do(name, message):
    with pytest.raises(Refusal, match=message):
        GivenMels(SPEC, name)

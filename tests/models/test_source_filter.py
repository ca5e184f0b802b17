import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.recorded import decibels
from tests.small_models import SOURCE_FILTER, random_mel, random_params
from tests.speech import RATE, sample
from vocoder_tpu.audio.mel import MelSpec, log_mel
from vocoder_tpu.audio.pitch import track_pitch
from vocoder_tpu.base.errors import Refusal
from vocoder_tpu.cli.config import load_config
from vocoder_tpu.cli.recipe import build_task
from vocoder_tpu.inference.vocoder import Vocoder
from vocoder_tpu.kernels.target import lowering_for
from vocoder_tpu.models.gan_model import Recording
from vocoder_tpu.models.source_filter import SourceFilter, pitch, source
from vocoder_tpu.models.window import Window

FRAMES = 60
SPECS = {
    "hifigan": MelSpec(),
    "centred, of powers": MelSpec(
        RATE, 1024, 800, 200, centered=True, power=2, floor=1e-10, log_base=10
    ),
}


@functools.cache
def untrained(spec):
    """Its signal processing alone, with a pitch that is always 180 Hz."""
    model = SourceFilter(spec, width=8, block_kernels=(3,), projections=4, training_projections=1)
    params = jax.device_get(jax.jit(model.initial_params)(jax.random.key(0)))
    bias = np.append(-1e3 * np.abs(pitch.LOG_PITCHES - np.log(180)), 1).astype("f")
    return model, params | {"pitch_head": {"kernel": np.zeros((8, len(bias)), "f"), "bias": bias}}


@functools.cache
def untrained_vocoder(spec):
    return Vocoder(*untrained(spec))


@functools.cache
def small():
    return Vocoder(SOURCE_FILTER, random_params(SOURCE_FILTER))


def speech(spec):
    return sample()[RATE // 2 :][: FRAMES * spec.hop_length]


def test_the_pulse_train_is_the_sum_of_every_harmonic_of_a_gliding_pitch():
    spec, f0 = MelSpec(), np.array([[100, 130, 90, 400, 410]], "f")
    pulses = source.pulse_train(jnp.asarray(f0), jnp.zeros(1, jnp.int32), spec, None)
    rate = np.interp(np.arange(4 * 256 + 1) / 256, range(5), f0[0].astype(float)) / RATE
    phase = np.cumsum(np.append(0, (rate[1:] + rate[:-1]) / 2))
    harmonics = np.arange(1, 200)[:, None]
    expected = (
        2
        * np.sqrt(rate)
        * (np.cos(2 * np.pi * harmonics * phase) * (harmonics * rate <= 0.4999)).sum(0)
    )
    assert decibels(expected[:-1], np.ravel(pulses)) > 50


def test_teacher_forced_pulses_land_on_the_recordings():
    """Though the F0 that they are given is 3% off."""
    spec, peaks = MelSpec(), np.arange(37, 20 * 256, 110)
    recording = np.zeros((1, 20 * 256), "f")
    recording[0, peaks] = 1
    f0 = jnp.full((1, 21), 1.03 * RATE / 110)
    pulses = np.ravel(source.pulse_train(f0, jnp.zeros(1, jnp.int32), spec, jnp.asarray(recording)))
    assert {int(pulses[peak - 55 : peak + 55].argmax()) for peak in peaks[5:-5]} == {55}


@pytest.mark.parametrize("hz", [55.0, 212.3, 1000.0])
def test_the_pitch_that_the_loss_teaches_is_the_one_decoded(hz):
    f0 = jnp.full((1, 1), hz)
    gradient = jax.grad(lambda logits: pitch.pitch_loss(logits, f0).sum())(
        jnp.zeros((1, 1, pitch.LOGITS))
    )
    best = jnp.log(jnp.maximum(1 / len(pitch.LOG_PITCHES) - gradient, 1e-9))
    assert pitch.decode_pitch(best)[0].item() == pytest.approx(hz, rel=1e-3)
    assert gradient[0, 0, -1] < 0


@pytest.mark.parametrize(
    "name", ["hifigan", pytest.param("centred, of powers", marks=pytest.mark.slow)]
)
def test_before_any_training_its_audio_has_the_given_mel_in_the_right_place(name):
    spec = SPECS[name]
    mel = log_mel(speech(spec), spec)[:FRAMES]
    audio = np.pad(untrained_vocoder(spec)(mel), spec.hop_length)

    def error(delay):
        heard = log_mel(audio[spec.hop_length + delay :][: FRAMES * spec.hop_length], spec)
        return np.abs(spec.to_log_magnitude(heard[:FRAMES]) - spec.to_log_magnitude(mel))[
            3:-3
        ].mean()

    assert error(0) < min(0.4, error(-spec.hop_length // 8), error(spec.hop_length // 8))


@pytest.mark.parametrize("name", SPECS)
def test_a_true_mel_needs_no_restoration(name):
    spec = SPECS[name]
    model, params = untrained(spec)
    context, hop = model.slice_context, spec.hop_length
    mel, audio = (
        log_mel(speech(spec), spec)[None, :FRAMES],
        speech(spec)[None, context * hop : -context * hop],
    )
    recording = Recording(audio, np.zeros((1, FRAMES - 2 * context), "f"))

    def losses(mel):
        keys = jax.random.key(0)[None]
        return model.apply({"params": params}, mel, keys, recording, method="teacher_forced").losses

    restoration = jax.jit(lambda mel: losses(mel)["restoration"])
    assert restoration(mel) < 1e-3
    assert restoration(np.roll(mel, 1, axis=1)) > 0.1


@pytest.mark.slow
def test_a_given_f0_replaces_the_mels_own():
    spec = MelSpec()
    mel, own = log_mel(speech(spec), spec), track_pitch(speech(spec), RATE, 256)
    for hz in (80, 320):
        audio = untrained_vocoder(spec)(mel, f0=np.full(FRAMES, hz))
        heard = track_pitch(audio, RATE, 256)[own > 0]
        assert np.median(heard) == pytest.approx(hz, rel=0.03)
        assert 0.5 < audio.std() / speech(spec).std() < 2
    whisper = untrained_vocoder(spec)(mel, f0=np.zeros(FRAMES))
    assert np.mean(track_pitch(whisper, RATE, 256) > 0) < 0.3 * np.mean(own > 0)


SECONDS = np.arange(FRAMES * 256) / RATE
SOUNDS = {
    "silence": 0 * SECONDS,
    "noise": np.random.default_rng(0).uniform(-0.3, 0.3, len(SECONDS)),
    "a low tone": 0.5 * np.sin(2 * np.pi * 40 * SECONDS),
    "a high tone": 0.5 * np.sin(2 * np.pi * 5000 * SECONDS),
    "creak": 0.5 * (np.random.default_rng(0).random(len(SECONDS)) < 40 / RATE),
    "clipping": np.sign(np.sin(2 * np.pi * 700 * SECONDS)),
}


@pytest.mark.parametrize("name", SOUNDS)
def test_no_sound_breaks_it(name):
    sound = SOUNDS[name].astype("f")
    audio = untrained_vocoder(MelSpec())(log_mel(sound, MelSpec()))
    assert 0.4 * sound.std() <= audio.std() < 2 * sound.std() + 1e-4


@pytest.mark.parametrize("given", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_stream_equals_the_whole(given):
    mel, controls = random_mel(40), {"f0": np.linspace(0, 400, 40)} if given else {}
    streamed = np.concatenate(list(small().stream(np.array_split(mel, 13), 5, **controls)))
    assert decibels(small()(mel, 5, **controls), streamed) > 60


def test_the_forms_that_a_tpu_runs_give_the_same_audio():
    model, mel = SOURCE_FILTER, random_mel(2 * SOURCE_FILTER.context_frames + 4)[None]
    window = Window(mel, *(np.full(1, value, np.int32) for value in (99, 99, 4, 0)))

    def render(target):
        with lowering_for(target):
            run = jax.jit(functools.partial(model.apply, method="render"))
            return run({"params": random_params(model)}, np.zeros(1, np.int32), window)[1]

    assert decibels(render("cpu"), render("tpu")) > 60


@pytest.mark.parametrize("variant", ["22k", "24k", "44k", "demo"])
def test_it_looks_at_most_300_ms_ahead(variant):
    model = build_task(load_config(f"source_filter:{variant}"), jnp.float32).model
    assert model.context_frames * model.mel_spec.hop_length <= 0.3 * model.mel_spec.sample_rate


def test_a_window_of_other_than_four_hops_is_refused():
    with pytest.raises(Refusal, match=r"hop_length=200 with mel\.window_length=800"):
        SourceFilter(MelSpec(hop_length=200))

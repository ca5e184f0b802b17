import dataclasses

import jax
import numpy as np
import pytest
from etils import epath

from tests import recorded
from tests.small_models import HIFT, MEL, random_mel, random_params
from vocoder_tpu.convert.families.causal_hift import PUBLISHED
from vocoder_tpu.convert.family import Checkpoint
from vocoder_tpu.convert.importing import import_checkpoint, read_params, recognise
from vocoder_tpu.convert.onnx_export import export_onnx
from vocoder_tpu.convert.tensors import fold_gains
from vocoder_tpu.convert.torch_export import export_torch
from vocoder_tpu.inference.vocoder import Vocoder
from vocoder_tpu.models.gan_model import Recording
from vocoder_tpu.models.hift import CausalHift

FIELDS = {field.name: getattr(HIFT, field.name) for field in dataclasses.fields(HIFT)}
CAUSAL = CausalHift(**FIELDS).clone(interpolated_phase=True)


@pytest.fixture(scope="module")
def vocoder():
    return Vocoder(CAUSAL, random_params(CAUSAL))


def test_cosyvoice_3s_checkpoint_is_recognised_and_gives_its_audio():
    expected = recorded.arrays("hift_causal")
    whole = Checkpoint(epath.Path("hift.pt"), fold_gains(recorded.tensors("hift_causal")))
    family, checkpoint = recognise(whole)
    model = family.without_config(checkpoint)
    variables = {"params": read_params(family, checkpoint, model, "as published")}
    inputs = {
        "f0": np.full((1, 16), -1, "f"),
        "noise": np.random.RandomState(0).uniform(size=(1, 16, 480, 9)).astype("f"),
        "start_phase": np.ones((1, 9), "f") / 3,  # Which CosyVoice 3 draws, to no effect.
    }
    run = jax.jit(model.apply, static_argnames="method")
    recorded.assert_close(run(variables, expected["mel"], method="pitch"), expected["predicted_f0"])
    audio = run(variables, expected["mel"], inputs, method="whole_clips")
    recorded.assert_close(audio, expected["audio"])


@pytest.mark.slow
def test_the_published_size_has_cosyvoices_parameters_and_looks_100_ms_ahead():
    shapes = jax.eval_shape(PUBLISHED.initial_params, jax.random.key(0))
    assert sum(leaf.size for leaf in jax.tree.leaves(shapes)) == 20_779_887
    assert PUBLISHED.lookahead_frames * 480 / 24000 == 0.1


def test_a_stream_waits_for_exactly_the_frames_that_matter(vocoder):
    mel, taken, ahead = random_mel(40), [], vocoder.lookahead_frames
    assert ahead < CAUSAL.context_frames
    pieces = []
    for piece in vocoder.stream(taken.append(frame) or frame[None] for frame in mel):
        pieces.append(piece)
        assert len(taken) == min(len(pieces) + ahead, len(mel))
    whole = vocoder(mel)
    np.testing.assert_allclose(np.concatenate(pieces), whole, atol=2e-5)
    mel[20 + ahead] += 1
    assert np.flatnonzero(vocoder(mel) != whole)[0] // MEL.hop_length == 20


@pytest.mark.slow
def test_a_given_f0_streams_too(vocoder):
    mel, f0 = random_mel(40), np.linspace(300, 0, 40)
    streamed = np.concatenate(list(vocoder.stream(np.split(mel, 5), f0=f0)))
    inputs = {"f0": f0[None], "noise": noise_of(40), "start_phase": np.zeros((1, 9))}
    run = jax.jit(CAUSAL.apply, static_argnames="method")
    whole = run({"params": vocoder.params}, mel[None], inputs, method="whole_clips")
    np.testing.assert_allclose(streamed, whole[0], atol=1e-5)


def noise_of(frames):
    drawn = CAUSAL.noise(jax.random.key(0)[None], np.zeros(1, np.int32), frames)
    return np.asarray(drawn.samples).reshape(1, frames, MEL.hop_length, 9)


@pytest.mark.slow
def test_teacher_forcing_follows_the_recordings_phase_and_trains_every_parameter():
    mel, f0, keys = random_mel(12)[None], np.full((1, 12), 250, "f"), jax.random.key(0)[None]

    @jax.jit
    @jax.value_and_grad
    def loss(params, shift):
        audio = jax.numpy.sin(2 * np.pi * 250 * np.arange(12 * 40) / 8000 + shift)[None]
        made = CAUSAL.apply(
            {"params": params}, mel, keys, Recording(audio, f0), method="teacher_forced"
        )
        return ((made.audio - audio / 10) ** 2).mean() + 1e-4 * abs(made.f0 - f0).mean()

    (_, grads), (_, shifted) = (loss(random_params(CAUSAL), shift) for shift in (0.0, 2.0))
    assert all(np.any(leaf) and np.isfinite(leaf).all() for leaf in jax.tree.leaves(grads))
    assert not np.allclose(grads["source_mix"]["kernel"], shifted["source_mix"]["kernel"])


@pytest.mark.slow
def test_an_export_to_pytorch_comes_back_as_the_same_function(vocoder, tmp_path):
    pytest.importorskip("torch")
    export_torch(path := epath.Path(tmp_path / "hift.pt"), CAUSAL, vocoder.params)
    back = Vocoder(*import_checkpoint(path))
    assert back.model == CAUSAL.clone(mel_mean=0, mel_std=1, f0_scale=1, source_scale=1)
    recorded.assert_close(back(random_mel(7)), vocoder(random_mel(7)))


@pytest.mark.slow
def test_onnx_gives_the_same_audio(vocoder, tmp_path):
    pytest.importorskip("jax2onnx")
    export_onnx(path := epath.Path(tmp_path / "vocoder.onnx"), CAUSAL, vocoder.params)
    session = pytest.importorskip("onnxruntime").InferenceSession(str(path))
    for mel in random_mel(1), random_mel(7):
        (audio,) = session.run(["audio"], {"mel": mel[None], "noise": noise_of(len(mel))})
        recorded.assert_close(audio[0], vocoder(mel))
    (alone,) = session.run(["audio"], {"mel": mel[None]})  # It draws noise of the same kind.
    assert np.std(alone[0] - audio[0]) < 2 * np.std(vocoder(mel, 1) - audio[0])


@pytest.mark.slow
def test_a_savedmodel_gives_the_same_audio(vocoder, tmp_path, monkeypatch):
    from vocoder_tpu.convert.savedmodel_export import export_savedmodel, tf

    expected = [vocoder(random_mel(frames), 3) for frames in (1, 7)]
    monkeypatch.delenv("XLA_FLAGS")  # TensorFlow's XLA aborts on a flag that only JAX's has.
    export_savedmodel(epath.Path(tmp_path), CAUSAL, vocoder.params)
    loaded = tf.saved_model.load(str(tmp_path))
    for frames, audio in zip((1, 7), expected):
        recorded.assert_close(loaded(random_mel(frames)[None], seed=3).numpy()[0], audio)

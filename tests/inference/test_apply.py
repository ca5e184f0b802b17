"""`apply` and `pitch`: a vocoder inside somebody else's program."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.small_models import MEL, MODELS, SOURCE_FILTER, random_mel, random_params
from vocoder_tpu.base.errors import Refusal
from vocoder_tpu.inference import pitch
from vocoder_tpu.inference.vocoder import Vocoder

ALL = MODELS | {"source_filter": SOURCE_FILTER}
DIFFERENTIABLE = [
    pytest.param(name, marks=() if name == "hifigan_padded" else pytest.mark.slow)
    for name in ALL
    if name not in ("wavegru", "hifigan", "hift_interpolated")
]
MELS = np.stack([random_mel(7, seed=seed) for seed in range(2)])


@functools.cache
def small(name):
    return Vocoder(ALL[name], random_params(ALL[name]))


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_apply_gives_the_same_audio_and_true_gradients(name):
    vocoder, mels = small(name), MELS.copy()
    mels[0, 2] = np.log(1e-10)  # Below the floor.
    weights = np.random.default_rng(0).normal(size=(2, 7 * MEL.hop_length)).astype("f")
    # As in training, no gradient flows through a predicted F0, so the differences hold it still.
    f0 = np.full((2, 7), 180, "f") if "f0" in vocoder.model.controls else None

    @jax.jit
    @functools.partial(jax.value_and_grad, argnums=(0, 1), has_aux=True)
    def loss(params, mels, seeds):
        audio = vocoder.apply(params, mels, seeds, f0=f0)
        return jnp.sum(weights * audio), audio

    seeds = np.array([3, -4])
    (_, audio), (of_params, of_mels) = loss(vocoder.params, mels, seeds)
    for i in range(2):
        expected = vocoder(mels[i], seeds[i], f0=None if f0 is None else f0[i])
        np.testing.assert_allclose(audio[i], expected, atol=2e-5)

    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(of_params))
    assert np.any(jax.tree.leaves(of_params["stem"])[0])
    step = 3e-3 * of_mels / np.linalg.norm(of_mels)
    up, down = (loss(vocoder.params, mels + move, seeds)[0][0] for move in (step, -step))
    np.testing.assert_allclose((up - down) / 2, np.sum(step * of_mels), rtol=0.05)


def test_apply_at_a_real_width_can_be_mapped_and_differentiated_forwards():
    model = MODELS["bigvgan"].clone(width=128)
    params = random_params(model)
    apply, mels = functools.partial(Vocoder(model, params).apply, params), random_mel(200)[None]
    program = jax.jit(jax.vmap(lambda x: jax.jvp(apply, (x,), (x,)))).lower(mels[None])
    assert "custom_call" not in program.as_text()


def test_apply_predicts_its_own_pitch_and_keeps_a_batch_sharded():
    vocoder, mesh = small("hift"), jax.sharding.Mesh(jax.devices()[:2], "batch")
    by_clip = jax.NamedSharding(mesh, jax.P("batch"))
    audio = vocoder.apply(vocoder.params, jax.device_put(MELS, by_clip), 2**32 + 5)
    np.testing.assert_allclose(audio, [vocoder(mel, 5) for mel in MELS], atol=2e-4)
    assert audio.sharding.is_equivalent_to(by_clip, 2)


@pytest.mark.parametrize(
    ("name", "mel", "options", "message"),
    [
        ("wavegru", MELS, {}, "no gradient"),
        ("hifigan", MELS[0], {}, r"takes \(batch, frames, 12\)"),
        ("hifigan", MELS.swapaxes(1, 2), {}, r"takes \(batch, frames, 12\)"),
        ("hifigan", MELS[:, :0], {}, "a frame or more"),
        ("hifigan", MELS, {"f0": MELS[..., 0]}, "takes no f0"),
        ("hift", MELS, {"f0": np.ones(7)}, "for each frame"),
        ("hift", MELS, {"seed": np.arange(3)}, "each of 2 clips"),
        ("hift", MELS, {"seed": 0.5}, "an integer"),
    ],
)
def test_apply_refuses_bad_input(name, mel, options, message):
    with pytest.raises(Refusal, match=message):
        small(name).apply(small(name).params, mel, **options)


@pytest.mark.parametrize("name", [name for name in ALL if "f0" in ALL[name].controls])
def test_pitch_in_pieces_is_that_of_one_pass(name, monkeypatch):
    monkeypatch.setattr(pitch, "PIECE_FRAMES", (16,))
    vocoder, mel = small(name), random_mel(101)
    whole = pitch.whole_pitch(vocoder.model, vocoder.params, mel)
    assert np.std(whole) > 5
    np.testing.assert_allclose(vocoder.pitch(mel), whole, atol=0.01)


def test_the_predicted_pitch_gives_the_audio_that_it_came_from():
    vocoder = small("hift")
    f0 = vocoder.pitch(MELS[0])
    assert (f0.shape, f0.dtype) == ((7,), np.float32)
    np.testing.assert_allclose(vocoder(MELS[0], f0=f0), vocoder(MELS[0]), atol=1e-5)
    with pytest.raises(Refusal, match=r"predicts no pitch. These do: .*hift"):
        small("hifigan").pitch(MELS[0])


def test_semitones_leave_unvoiced_frames_alone():
    vocoder, f0 = small("hift"), np.array([0, 8, 100, 200, 3000, 8, 0])
    expected = vocoder(MELS[0], f0=[0, 8, 200, 400, 4000, 8, 0])
    np.testing.assert_array_equal(vocoder(MELS[0], f0=f0, semitones=12), expected)

import jax
import numpy as np
import scipy.signal

from vocoder_tpu.audio.mel import MelSpec
from vocoder_tpu.datasets.batch import Batch
from vocoder_tpu.models.gan_model import Generated
from vocoder_tpu.tasks.losses import relativistic
from vocoder_tpu.tasks.losses.spectral import comb_loss, loud_spectral_loss, spectral_loss


def test_the_median_is_the_lower_middle_value():
    rng = np.random.default_rng(0)
    arrays = [
        rng.normal(rng.normal(), 10.0 ** rng.integers(-9, 9), n).astype("f") for n in range(1, 9)
    ]
    arrays += [
        np.zeros(4, "f"),
        np.array([-3, -3, -3, 7], "f"),
        rng.integers(3, size=99).astype("f"),
    ]
    expected = [np.sort(array)[(len(array) - 1) // 2] for array in arrays]
    np.testing.assert_array_equal(jax.jit(relativistic.lower_medians)(arrays), expected)


def test_the_relativistic_loss_is_zero_when_no_score_is_below_the_median():
    scores = [np.ones((2, 5, 1), "f")]
    loss, (grads,) = jax.value_and_grad(relativistic.relativistic_loss)(scores, scores)
    assert loss == 0
    assert not np.any(grads)


def test_the_relativistic_loss_is_capped():
    assert relativistic.relativistic_loss([np.arange(9.0)], [np.zeros(9)]) == np.float32(0.04)


def test_the_relativistic_loss_survives_a_median_that_equals_no_score(monkeypatch):
    """As when a compiler rounds the gaps in two ways."""
    scores = [np.random.default_rng(0).normal(0, 0.1, 101).astype("f")], [np.zeros(101, "f")]
    expected, exact = relativistic.relativistic_loss(*scores), relativistic.lower_medians
    monkeypatch.setattr(relativistic, "lower_medians", lambda gaps: exact(gaps) - 1e-7)
    loss, (grads,) = jax.value_and_grad(relativistic.relativistic_loss)(*scores)
    np.testing.assert_allclose(loss, expected, rtol=1e-4)
    assert np.isfinite(grads).all()


def test_the_spectral_loss_of_halved_noise_is_what_scipy_gives():
    audio = np.random.default_rng(0).normal(0, 0.1, (1, 8192)).astype("f")
    expected = []
    for size in (128, 512, 1024, 2048):
        frames = scipy.signal.stft(audio[0], nperseg=size, noverlap=3 * size // 4, boundary=None)[2]
        roots = np.sqrt(np.abs(frames) * size / 2)
        expected.append(np.log(2) + 8 * (1 - 0.5**0.5) * roots.mean() / size**0.25)
    loss = jax.jit(lambda x: spectral_loss(Generated(x / 2), Batch(None, x), MelSpec()))(audio)
    np.testing.assert_allclose(loss, [np.mean(expected)], rtol=1e-4)


def test_the_loud_spectral_loss_ignores_a_faint_hiss():
    tone = 0.3 * np.sin(np.arange(8192) / 10, dtype="f")[None]
    hissing = Generated(tone + np.random.default_rng(0).normal(0, 1e-4, tone.shape).astype("f"))
    loud, whole = (
        jax.jit(loss, static_argnums=2)(hissing, Batch(None, tone), MelSpec())
        for loss in (loud_spectral_loss, spectral_loss)
    )
    assert 0 < loud < whole / 4


def test_a_buzz_fools_the_spectral_loss_more_than_the_comb_loss():
    real, other = np.random.default_rng(0).normal(0, 0.1, (2, 1, 8192)).astype("f")
    buzz = np.tile(other[:, :256], 32) + 0.1 * other

    def penalty(loss):
        score = jax.jit(lambda x: loss(Generated(x), Batch(None, real), MelSpec()))
        return (score(buzz) - score(other)).item()

    assert penalty(comb_loss) > max(1.5, 3 * penalty(spectral_loss))

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests import recorded
from vocoder_tpu.models.wavegru import WaveGru, scan
from vocoder_tpu.models.window import Window
from vocoder_tpu.tasks.autoregressive import with_noise


def test_matches_the_reference():
    model, expected = recorded.MODELS["wavegru"], recorded.arrays("wavegru")
    variables = {"params": recorded.wavegru_params()}
    conditioning = jax.jit(lambda v: model.apply(v, expected["mel"], method="condition"))(variables)
    recorded.assert_close(np.repeat(conditioning, 5, axis=1)[:, ::59], expected["conditioning"])

    # The reference is given the codes that go in. We are given the codes that come out.
    codes = np.roll(expected["codes"], -1, axis=1)
    logits, targets = jax.jit(model.apply)(variables, expected["mel"], codes)
    assert logits.shape == (830, 1, 256)
    np.testing.assert_array_equal(targets.T, codes[:, 335:1165])
    recorded.assert_close(logits.swapaxes(0, 1)[:, ::19], expected["logits"])


@pytest.fixture(scope="module")
def small():
    model = WaveGru(mel_spec=recorded.MEL_WAVEGRU, rnn_dim=22, dilations=(1, 2))
    return model.bind({"params": jax.jit(model.initial_params)(jax.random.key(0))})


def test_the_forced_sampler_gives_the_training_logits(small):
    rng = np.random.default_rng(0)
    mel, codes = rng.normal(size=(2, 10, 80)).astype("f"), rng.integers(256, size=(2, 1200))

    @jax.jit
    def both():
        logits, targets = small(mel, codes)
        forced = scan.sample(
            small.cell_weights(),
            jnp.zeros((2, 22)),
            jnp.asarray(codes[:, small.first_sample - 1]),
            small.mel_drives(small.condition(mel)),
            targets.reshape(-1, 5, 2),
            choose=lambda _, code: code,
        )[2]
        return forced.reshape(logits.shape), logits

    recorded.assert_close(*both(), 1e-5)


def test_sampling_is_conditioned_on_the_same_samples_as_training(small):
    frames, context = 4, small.context_frames
    mel = np.random.default_rng(0).normal(size=(1, frames + 2 * context, 80)).astype("f")
    one = np.ones(1, np.int32)
    unused = context - small.slice_context
    trained, sampled = jax.jit(
        lambda: (
            small.condition(mel[:, unused:-unused]),
            small.window_inputs(Window(mel, one, one, one, one))[0],
        )
    )()
    assert sampled.shape[1] * 5 == frames * 300
    recorded.assert_close(sampled[:, 335 // 5 : -335 // 5], trained, 1e-5)


def test_the_written_gradient_of_the_scan_matches_autodiff():
    rng = np.random.default_rng(0)
    gates, candidate, *drives, probe = (
        jnp.asarray(rng.normal(size=shape) / 2, "f")
        for shape in [(6, 12), (6, 6), (3, 2, 18), (9, 2, 4), (4, 18), (9, 2, 6)]
    )

    def literal(weights, drives):
        def step(h, x):
            z, r = jnp.split(jax.nn.sigmoid(x[:, :12] + h @ weights.gates), 2, axis=1)
            return ((1 - z) * h + z * jnp.tanh(x[:, 12:] + (r * h) @ weights.candidate),) * 2

        summed = jnp.repeat(drives.of_mel, 3, axis=0) + drives.embedded @ drives.on_embedded
        return jax.lax.scan(step, jnp.zeros((2, 6)), summed)[1]

    ours, expected = (
        jax.vjp(unroll, scan.Recurrent(gates, candidate), scan.Drives(*drives))[1](probe)
        for unroll in (scan.unroll, literal)
    )
    jax.tree.map(lambda a, b: recorded.assert_close(a, b, 1e-5), ours, expected)


@pytest.mark.parametrize("temperature", [0.5, 1.0])
def test_codes_are_drawn_from_the_tempered_softmax(temperature):
    logits = np.array([0.0, 1.0, -50.0, 2.0], "f")
    uniform = (np.arange(10_000) + 0.5) / 10_000
    codes = scan.draw_code(np.tile(logits, (10_000, 1)), uniform, temperature)
    shares = np.bincount(codes, minlength=4) / 10_000
    np.testing.assert_allclose(shares, jax.nn.softmax(logits / temperature), atol=2e-4)


def test_the_informed_start_orders_the_codes_and_spreads_the_memories(small):
    model = small.clone(informed_init=True)
    params = jax.jit(model.initial_params)(jax.random.key(0))
    gaps = np.linalg.norm(params["embedding"][:, None] - params["embedding"], axis=-1)
    assert np.abs(np.argsort(gaps)[:, 1] - np.arange(256)).max() == 1
    memories = 1 / jax.nn.sigmoid(params["update"]["bias"])
    np.testing.assert_allclose([memories.min(), memories.max()], [2, 41], rtol=1e-5)


def test_what_it_is_fed_changes_its_logits_and_not_its_targets(small):
    rng = np.random.default_rng(0)
    mel, codes = rng.normal(size=(1, 10, 80)).astype("f"), rng.integers(256, size=(1, 1200))
    noisy = with_noise(jnp.asarray(codes), 30.0, jax.random.key(1))
    run = jax.jit(small.__call__)
    (logits, targets), clean, misled = (
        run(mel, *pair) for pair in ((codes, noisy), (codes, codes), (noisy, noisy))
    )
    np.testing.assert_array_equal(targets, clean[1])
    np.testing.assert_array_equal(logits, misled[0])
    assert not np.allclose(logits, clean[0])

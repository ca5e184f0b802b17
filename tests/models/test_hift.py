import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import traverse_util

from tests import recorded, small_models
from vocoder_tpu.convert.families.hift import CosyVoiceHift
from vocoder_tpu.convert.family import Checkpoint
from vocoder_tpu.convert.importing import read_params
from vocoder_tpu.convert.tensors import fold_gains
from vocoder_tpu.layers.edges import Edges
from vocoder_tpu.models.hift import Hift
from vocoder_tpu.models.hift import source as hift_source

COUNTS = {"hift_24k": 20_821_295, "hift_22k": 20_460_591}


class Parts(Hift):
    @nn.compact
    def parts(self, mel, f0, source):
        edges = Edges(mel.shape[1], "SAME")
        quiet = hift_source.SourceNoise(jnp.zeros((*source.shape, 9)), jnp.zeros((1, 9)))
        return {
            "predicted_f0": self.predict_f0(mel, edges),
            "source": self.excite(f0, quiet, jnp.zeros(1, jnp.int32), edges),
            "audio": self.decode(mel, source, edges),
        }


@pytest.mark.parametrize("case", COUNTS)
def test_matches_the_reference_and_its_parameter_count(case):
    model, source, expected = recorded.MODELS[case], recorded.tensors(case), recorded.arrays(case)
    shapes = traverse_util.flatten_dict(jax.eval_shape(model.initial_params, jax.random.key(0)))
    assert sum(np.prod(leaf.shape) for leaf in shapes.values()) == COUNTS[case]

    params = read_params(CosyVoiceHift(), Checkpoint(case, fold_gains(source)), model, "HiFT")
    probe = Parts(**{f.name: getattr(model, f.name) for f in dataclasses.fields(model)})
    actual = jax.jit(probe.apply, static_argnames="method")(
        {"params": params},
        *(expected[name] for name in ("mel", "f0", "source")),
        method="parts",
    )
    recorded.assert_close(actual["predicted_f0"], expected["predicted_f0"])
    recorded.assert_close(actual["audio"], expected["audio"])

    exact = source_in_float64(model, expected["f0"][0], source)
    recorded.assert_close(actual["source"][0], exact, 5e-5)
    # The reference's unwrapped float32 phase puts it this far from exact.
    rounding = np.abs(expected["source"][0] - exact).max() / np.abs(exact).max()
    assert rounding < 3e-4
    recorded.assert_close(actual["source"], expected["source"], rounding + 5e-5)


def source_in_float64(model, f0, weights):
    hop = model.mel_spec.hop_length
    held = f0.astype(float).repeat(hop)
    phase = np.cumsum(held / model.mel_spec.sample_rate)
    if model.interpolated_phase:
        places = (np.arange(len(held)) + 0.5) / hop - 0.5
        phase = np.interp(places, np.arange(len(f0)), phase[hop - 1 :: hop])
    sines = 0.1 * np.sin(2 * np.pi * np.outer(phase, np.arange(1, 10))) * (held > 10)[:, None]
    return np.tanh(
        sines @ weights["m_source.l_linear.weight"][0] + weights["m_source.l_linear.bias"]
    )


@pytest.mark.parametrize("case", COUNTS)
def test_a_steady_tone_is_as_pure_after_ten_minutes(case):
    model = recorded.MODELS[case]
    spec, rate = model.mel_spec, model.mel_spec.sample_rate
    f0 = jnp.full((1, 600 * rate // spec.hop_length), 220.0)
    phase = jax.jit(hift_source.fundamental_phase, static_argnums=(2, 3, 4))(
        f0, jnp.zeros(1, jnp.int32), spec, model.interpolated_phase, Edges(f0.shape[1], "SAME")
    )
    cycles = np.asarray(phase).ravel()[spec.hop_length : -spec.hop_length]

    def pitch_and_jitter(second):
        unwrapped, time = np.unwrap(second.astype(float), period=1), np.arange(rate) / rate
        line = np.polyfit(time, unwrapped, 1)
        return line[0], np.std(unwrapped - np.polyval(line, time))

    (_, first_jitter), (pitch, jitter) = map(pitch_and_jitter, (cycles[:rate], cycles[-rate:]))
    assert abs(pitch - 220) < 0.01
    assert jitter < 1.2 * first_jitter < 1e-6


def test_noise_is_louder_where_unvoiced():
    spec, keys, zero = small_models.MEL, jax.random.key(0)[None], jnp.zeros(1, jnp.int32)
    f0 = jnp.repeat(jnp.array([[10.0, 200.0]]), 50, axis=1)
    noise = hift_source.draw_noise(keys, zero, 100, spec.hop_length)
    noisy, clean = (
        hift_source.harmonics(f0, drawn, zero, spec, "held", Edges(100, "SAME")).reshape(2, -1)
        for drawn in (noise, noise._replace(samples=0 * noise.samples))
    )
    np.testing.assert_allclose(np.std(noisy - clean, axis=1), [0.1 / 3, 0.003], rtol=0.03)
    np.testing.assert_allclose(np.std(clean, axis=1), [0, 0.1 / np.sqrt(2)], atol=1e-3)
    assert noise.start_phase[0, 0] == 0
    assert np.std(noise.start_phase[0, 1:]) > 0.1


def test_no_gradient_reaches_the_f0_predictor_through_the_audio():
    model, mel = small_models.HIFT, small_models.random_mel(6)[None]
    grads = jax.jit(
        jax.grad(lambda p: model.apply({"params": p}, mel, jax.random.key(0)[None]).audio.std())
    )(small_models.random_params(model))
    assert not np.any(grads["f0_head"]["kernel"])
    assert np.any(grads["source_mix"]["kernel"])

import jax
import numpy as np

from tests import recorded
from vocoder_tpu.layers.norms import iterate_spectral_norm
from vocoder_tpu.models.critics.ensemble import build_critics
from vocoder_tpu.tasks.gan import fold_critics
from vocoder_tpu.tasks.losses import least_squares
from vocoder_tpu.tasks.losses.base import scores_of
from vocoder_tpu.tasks.losses.feature_matching import feature_matching_loss
from vocoder_tpu.tasks.losses.relativistic import relativistic_loss

RESOLUTIONS = ((1024, 120, 600), (2048, 240, 1200), (512, 50, 240))


def layer_names(depth, conv, head):
    return {f"conv_{i}": f"{conv}.{i}" for i in range(depth)} | {"head": head}


def judge(critics, params, spectral, expected):
    run = jax.jit(lambda p, s, audio: critics.apply({"params": fold_critics(p, s)}, audio))
    real, fake = (run(params, spectral, expected[name]) for name in ("real", "fake"))
    for i, scores in enumerate(scores_of(real)):
        recorded.assert_close(scores.reshape(1, -1), expected[f"real_scores_{i}"])
    means = [np.abs(features).mean() for features in jax.tree.leaves(real)]
    np.testing.assert_allclose(means, expected["real_feature_means"], rtol=1e-4)
    return real, fake


def test_period_and_scale_critics_match_the_reference():
    source, expected = recorded.tensors("critics"), recorded.arrays("critics")
    families = [(f"period_{p}", f"mpd.critics.{i}", 5) for i, p in enumerate((2, 3, 5, 7, 11))]
    families += [(f"scale_{i}", f"msd.critics.{i}", 7) for i in range(3)]
    params = {
        critic: {
            ours: recorded.pax_conv(source, f"{prefix}.{theirs}")
            for ours, theirs in layer_names(depth, "convs", "conv_post").items()
        }
        for critic, prefix, depth in families
    }
    spectral = {
        "scale_0": {
            ours: {
                "u": source[f"msd.critics.0.{theirs}.u0"][0],
                "sigma": source[f"msd.critics.0.{theirs}.sigma"],
            }
            for ours, theirs in layer_names(7, "convs", "conv_post").items()
        }
    }
    real, fake = judge(
        build_critics({"periods": (2, 3, 5, 7, 11), "scales": 3}), params, spectral, expected
    )

    scores = scores_of(real), scores_of(fake)
    recorded.assert_close(least_squares.critic_loss(*scores), expected["critic_loss"])
    recorded.assert_close(least_squares.generator_loss(real, fake), expected["generator_loss"])
    recorded.assert_close(2 * feature_matching_loss(real, fake), expected["feature_loss"])
    iterated = jax.jit(iterate_spectral_norm)(params, spectral)["scale_0"]["conv_1"]
    recorded.assert_close(iterated["u"], expected["next_u0"][0])
    recorded.assert_close(iterated["sigma"], expected["next_sigma"])


def test_spectrogram_critics_match_the_reference():
    source = recorded.tensors("spectrogram_critics")
    expected = recorded.arrays("spectrogram_critics")

    def conv(name):
        gain, kernel = (source[f"{name}.parametrizations.weight.original{i}"] for i in (0, 1))
        return {
            "gain": gain.transpose(2, 3, 1, 0),
            "kernel": kernel.transpose(2, 3, 1, 0),
            "bias": source[f"{name}.bias"],
        }

    params = {
        f"spectrogram_{i}": {
            ours: conv(f"discriminators.{i}.{theirs}")
            for ours, theirs in layer_names(5, "discriminators", "out").items()
        }
        for i in range(3)
    }
    real, fake = judge(build_critics({"resolutions": RESOLUTIONS}), params, {}, expected)
    terms = [relativistic_loss([r], [f]) for r, f in zip(scores_of(real), scores_of(fake))]
    np.testing.assert_allclose(terms, expected["relativistic"], rtol=1e-4)

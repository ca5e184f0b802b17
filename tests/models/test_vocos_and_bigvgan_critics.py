"""Vocos's and BigVGAN's critics and losses, as their recipes set them up, against their code."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests import recorded
from vocoder_tpu.base.errors import Refusal
from vocoder_tpu.cli.config import load_config
from vocoder_tpu.cli.recipe import build_task
from vocoder_tpu.convert.tensors import fold_gains
from vocoder_tpu.datasets.batch import Batch
from vocoder_tpu.layers.cqt import constant_q
from vocoder_tpu.models.critics.ensemble import build_critics
from vocoder_tpu.models.gan_model import Generated
from vocoder_tpu.tasks.losses.base import LOSSES, scores_of


def task_of(name, **critics):
    changes = {f"critics.{field}": str(value) for field, value in critics.items()}
    return build_task(load_config(name, changes), jnp.float32)


def params_of(case, critics):
    """`critics` maps each of ours to their prefix, and to their names of its layers."""
    source = fold_gains(recorded.tensors(case))

    def layer(critic, name):
        kernel = source[f"{name}.weight"].transpose(2, 3, 1, 0)
        return {
            "kernel": kernel[:, 0] if "period" in critic else kernel,
            "bias": source[f"{name}.bias"],
        }

    return {
        critic: {ours: layer(critic, f"{prefix}.{theirs}") for ours, theirs in names.items()}
        for critic, (prefix, names) in critics.items()
    }


def assert_judged_alike(outputs, expected, family, matched=slice(None)):
    for i, scores in enumerate(scores_of(outputs)):
        # A period critic has each column as an example of its own.
        flat = (scores[..., 0].T if scores.ndim == 3 else scores).reshape(1, -1)
        recorded.assert_close(flat, expected[f"{family}_scores_{i}"])
    means = [np.abs(features).mean() for critic in outputs for features in critic[matched]]
    np.testing.assert_allclose(means, expected[f"{family}_feature_means"], rtol=1e-4)


HEAD = {"head": "conv_post"}
LAYERS = {f"conv_{i}": f"convs.{i}" for i in range(5)} | HEAD
BANDS = {f"band_{b}_conv_{i}": f"band_convs.{b}.{i}" for b, i in np.ndindex(5, 5)} | HEAD
OCTAVES = {f"octave_{i}": f"conv_pres.{i}" for i in range(9)} | LAYERS


def test_vocoss_critics_and_their_weighted_losses():
    expected = recorded.arrays("vocos_critics")
    task = task_of(
        "vocos", periods=(3, 7), period_weight=1 / 2, band_fft_sizes=(512, 256), band_weight=0.1 / 2
    )
    names = {f"bands_{i}": (f"mrd.discriminators.{i}", BANDS) for i in range(2)}
    names |= {f"period_{p}": (f"mpd.discriminators.{i}", LAYERS) for i, p in enumerate((3, 7))}
    params, judge = params_of("vocos_critics", names), jax.jit(task.judge)
    real, fake = (judge(params, expected[side]) for side in ("real", "fake"))
    assert_judged_alike(real[:2], expected, "mrd")
    assert_judged_alike(real[2:], expected, "mpd")

    @jax.jit
    def losses(real, fake):
        hinge, weighted = LOSSES["hinge"], task.critics.weighted
        return {
            "critic_loss": weighted(hinge.of_critics, scores_of(real), scores_of(fake)),
            "generator_loss": weighted(hinge.of_generator, real, fake),
            "feature_loss": weighted(LOSSES["feature_matching"].of_generator, real, fake),
        }

    for name, loss in losses(real, fake).items():
        assert loss == pytest.approx(expected[name], rel=1e-4)


def test_bigvgans_critics():
    expected = recorded.arrays("bigvgan_critics")
    task = task_of(
        "bigvgan", periods=(), cqt_resolutions=((256, 9, 24),), resolutions=((512, 50, 240),)
    )
    names = {
        "cqt_0": ("cqtd.discriminators.0", OCTAVES),
        "spectrogram_0": ("mrd.discriminators.0", LAYERS),
    }
    cqt, spectrogram = jax.jit(task.judge)(params_of("bigvgan_critics", names), expected["real"])
    assert_judged_alike([cqt], expected, "cqtd", slice(-1))
    assert_judged_alike([spectrogram], expected, "mrd")


def test_the_constant_q_transform():
    expected = recorded.arrays("bigvgan_critics")
    octaves = jax.jit(lambda audio: constant_q(audio, 24000, 256, 9, 24))(expected["real"])
    for ours, theirs in zip(octaves, np.split(expected["cqt"], 9, axis=2), strict=True):
        recorded.assert_close(ours, theirs)


@pytest.mark.parametrize(("name", "loss"), [("vocos", "htk_mel"), ("bigvgan", "multiscale_mel")])
def test_the_mel_losses(name, loss):
    expected, spec = recorded.arrays(f"{name}_critics"), task_of(name).model.mel_spec
    run = jax.jit(LOSSES[loss].per_example, static_argnums=2)
    actual = run(Generated(expected["fake"]), Batch(None, expected["real"]), spec)
    np.testing.assert_allclose(actual, [expected["mel_loss"]], rtol=1e-4)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"cqt_resolutions": ((256, 9, 24),)}, r"nearest that works is \(\(256, 8, 24\),\)"),
        ({"cqt_resolutions": ((96, 7, 24),)}, "a hop that 2"),
        ({"band_fft_sizes": (16,)}, "from 20 to"),
        ({"band_fft_sizes": (512,), "band_weight": 0.0}, "band_weight"),
        ({"periods": (2,), "first_period_feature": 6}, "from 0 to 5"),
    ],
)
def test_fields_that_cannot_work_are_refused(fields, cause):
    with pytest.raises(Refusal, match=cause):
        build_critics(fields, sample_rate=16000)

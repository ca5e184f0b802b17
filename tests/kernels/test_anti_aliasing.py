"""Both forms against the textbook one, which fills in zeros and drops samples."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.tiny import relative_error
from vocoder_tpu.kernels.anti_aliasing import anti_aliased_snake
from vocoder_tpu.kernels.low_pass import LOW_PASS, RADIUS
from vocoder_tpu.kernels.target import forward_only, lowering_for, pure_jax

TARGETS = ("cpu", "tpu")


def textbook(x, alpha, gain):
    """Of one clip, (positions, channels)."""
    smooth = jax.vmap(lambda signal: jnp.convolve(signal, LOW_PASS, "valid"), 1, 1)
    x = jnp.pad(x, [(3, 3), (0, 0)], "edge")
    x = 2 * smooth(jnp.stack([x, 0 * x], 1).reshape(-1, x.shape[1]))[:-1]
    return smooth(jnp.pad(x + gain * jnp.sin(alpha * x) ** 2, [(5, 6), (0, 0)], "edge"))[::2]


def draw(length, channels, batch=2):
    rng = np.random.default_rng(length)
    x = rng.normal(0, 3, (batch, length, channels)).astype("f")
    return x, *rng.uniform(0.5, 2, (2, channels)).astype("f")


@pytest.mark.parametrize(
    ("target", "length", "channels", "padded"),
    [
        *[("cpu", 1, 16, True), ("cpu", 194, 35, True), ("cpu", 110, 3, False)],
        *[("tpu", 2, 3, True), ("tpu", 40, 3, False), ("apply", 40, 3, False)],
    ],
)
def test_values_and_gradients(target, length, channels, padded):
    def expected(*arrays):
        y = jax.vmap(textbook, (0, None, None))(*arrays)
        return y if padded else y[:, RADIUS:-RADIUS]

    def with_gradients(function):
        def run(*arrays):
            y, pull_back = jax.vjp(function, *arrays)
            return y, *pull_back(arrays[0][:, : y.shape[1]])

        return jax.jit(run)(*draw(length, channels))

    with pure_jax() if target == "apply" else lowering_for(target):
        actual = with_gradients(lambda *arrays: anti_aliased_snake(*arrays, padded))
    for ours, theirs in zip(actual, with_gradients(expected), strict=True):
        assert ours.shape == theirs.shape and relative_error(ours, theirs) < 1e-5


@pytest.mark.parametrize("target", TARGETS)
def test_a_clip_inside_a_window_is_treated_as_on_its_own(target):
    clips = np.array([(-9, 130), (6, 7), (7, 102), (100, 300), (-20, -3), (140, 150)])
    x, alpha, gain = draw(120, 5, len(clips))
    with lowering_for(target), forward_only():
        run = jax.jit(lambda x, ends: anti_aliased_snake(x, alpha, gain, False, ends))
        actual = np.asarray(run(x, (clips[:, :1], clips[:, 1:])))
    assert np.isfinite(actual).all()
    for ours, example, (start, stop) in zip(actual, x, clips[:4].clip(0, 120)):
        expected = jax.jit(textbook)(example[start:stop], alpha, gain)
        shared = np.arange(max(start, RADIUS), min(stop, 120 - RADIUS))
        np.testing.assert_allclose(
            ours[shared - RADIUS], np.array(expected)[shared - start], atol=1e-5
        )


def test_for_a_tpu_the_gradient_keeps_only_the_input():
    x, alpha, gain = draw(50, 8)
    with lowering_for("tpu"):
        kept = jax.eval_shape(
            lambda *arrays: jax.vjp(lambda *a: anti_aliased_snake(*a, True), *arrays)[1],
            *(x, alpha, gain),
        )
    assert sum(leaf.size for leaf in jax.tree.leaves(kept)) == x.size + alpha.size + gain.size

"""Every form of convolution against XLA's own, in values and in both gradients."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from vocoder_tpu.kernels.convolve import convolve
from vocoder_tpu.kernels.cpu_costs import TILES
from vocoder_tpu.kernels.folded import folded
from vocoder_tpu.kernels.im2col import im2col
from vocoder_tpu.kernels.native import gradient
from vocoder_tpu.kernels.plain import plain
from vocoder_tpu.kernels.sweep import Sweep
from vocoder_tpu.kernels.target import lowering_for, pure_jax
from vocoder_tpu.kernels.winograd import winograd


def draw_sweep(rng, most_taps=12):
    stride, dilation = [(1, 1), (1, 3), (2, 1), (3, 1), (1, 5), (4, 1)][rng.integers(6)]
    taps = int(rng.integers(1, most_taps * stride + 1))
    length = (taps - 1) * dilation + int(rng.integers(2, 90))
    before, after = rng.integers(-1, taps + 1), rng.integers(taps + 1)
    return Sweep(length, taps, stride, dilation, (int(before), int(after)))


def reference(sweep, groups=1):
    return lambda x, k: plain(x, k, (sweep.stride,), (sweep.padding,), (sweep.dilation,), groups)


def assert_same(form, expected, x_shape, kernel_shape):
    rng = np.random.default_rng(0)
    x, kernel = (rng.normal(size=shape).astype("f") for shape in (x_shape, kernel_shape))
    d_y = rng.normal(size=jax.eval_shape(expected, x, kernel).shape).astype("f")

    def with_gradients(function, x, kernel, d_y):
        y, pull_back = jax.vjp(function, x, kernel)
        return y, *pull_back(d_y)

    run = jax.jit(with_gradients, static_argnums=0)
    for actual, wanted in zip(run(form, x, kernel, d_y), run(expected, x, kernel, d_y)):
        assert actual.shape == wanted.shape
        assert np.linalg.norm(np.subtract(actual, wanted)) <= 1e-5 * np.linalg.norm(wanted)


@pytest.mark.parametrize("tile", TILES)
def test_winograd(tile):
    rng = np.random.default_rng(tile)
    sweep, groups = draw_sweep(rng, most_taps=tile - 1), int(rng.integers(1, 4))
    assert_same(
        lambda x, kernel: winograd(x, kernel, sweep, groups, tile),
        reference(sweep, groups),
        (2, sweep.length, 3 * groups),
        (sweep.taps, 3, 2 * groups),
    )


@pytest.mark.parametrize("seed", range(6))
def test_folded(seed):
    sweep = draw_sweep(np.random.default_rng(seed))
    assert_same(
        lambda x, kernel: folded(x, kernel, sweep, fold=seed + 1),
        reference(sweep),
        (2, sweep.length, 3),
        (sweep.taps, 3, 2),
    )


@pytest.mark.parametrize("seed", range(6))
def test_im2col(seed):
    sweep = draw_sweep(np.random.default_rng(seed))
    assert_same(
        lambda x, kernel: im2col(x, kernel, sweep),
        reference(sweep),
        (2, sweep.length, 3),
        (sweep.taps, 3, 2),
    )


@pytest.mark.parametrize("seed", range(8))
def test_numba_with_its_own_gradient(seed):
    sweep = draw_sweep(np.random.default_rng(seed))._replace(stride=1)
    assert_same(
        lambda x, k: gradient.unstrided(x, k, (sweep.padding,), sweep.dilation, reference(sweep)),
        reference(sweep),
        (2, sweep.length, 19),
        (sweep.taps, 19, 33),
    )


@pytest.mark.parametrize("target", ["cpu", "tpu"])
@pytest.mark.parametrize(
    ("x_shape", "kernel_shape", "strides", "dilation", "groups"),
    [
        ((2, 900, 128), (11, 128, 128), (1,), 3, 1),
        ((2, 9000, 8), (7, 8, 8), (1,), 5, 1),
        ((2, 4000, 64), (41, 16, 64), (2,), 1, 4),
        ((2, 4000, 64), (1, 32, 64), (1,), 1, 2),
        ((6, 50, 128), (5, 128, 512), (3,), 1, 1),
        ((2, 30, 65, 32), (3, 9, 32, 32), (1, 2), 1, 1),
        ((3, 7, 44, 40), (3, 9, 40, 35), (1, 2), 1, 1),
        ((2, 90, 257, 1), (3, 9, 1, 32), (1, 1), 1, 1),
        ((2, 30, 65, 32), (3, 3, 32, 32), (2, 1), 1, 1),
    ],
)
def test_the_chosen_form(target, x_shape, kernel_shape, strides, dilation, groups):
    padding = tuple((taps // 2, taps // 2) for taps in kernel_shape[:-2])

    def chosen(x, kernel):
        with lowering_for(target):
            return convolve(
                x, kernel, strides=strides, padding=padding, dilation=dilation, groups=groups
            )

    def expected(x, kernel):
        return plain(x, kernel, strides, padding, (dilation,) * len(strides), groups)

    assert_same(chosen, expected, x_shape, kernel_shape)


def traced(target, x, kernel):
    with lowering_for(target):
        return jax.make_jaxpr(lambda x, k: convolve(x, k, strides=(1,), padding=((5, 5),)))(
            x, kernel
        )


def test_a_portable_convolution_is_plain_and_takes_any_length():
    x = jax.ShapeDtypeStruct(jax.export.symbolic_shape("1, length, 128"), jnp.float32)
    equations = traced("portable", x, jnp.zeros((11, 128, 128))).eqns
    assert [equation.primitive.name for equation in equations] == ["conv_general_dilated"]


def test_a_narrow_layer_fills_the_lanes_of_a_tpu():
    equations = traced("tpu", jnp.zeros((4, 8192, 32)), jnp.zeros((11, 32, 32))).eqns
    (conv,) = (e for e in equations if e.primitive.name == "conv_general_dilated")
    assert conv.invars[1].aval.shape == (4, 128, 128)


def test_bfloat16_never_takes_the_winograd_form():
    x, kernel = jnp.zeros((4, 2048, 128)), jnp.zeros((11, 128, 128))
    with pure_jax():
        assert "dot_general" in str(traced("cpu", x, kernel))
    assert "dot_general" not in str(traced("cpu", x.astype("bfloat16"), kernel.astype("bfloat16")))

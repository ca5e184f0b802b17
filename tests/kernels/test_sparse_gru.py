import numba
import numpy as np
import pytest

from vocoder_tpu.kernels.native import simd
from vocoder_tpu.kernels.sparse_gru import sampler
from vocoder_tpu.kernels.sparse_gru.weights import aligned_zeros, pack_matrix
from vocoder_tpu.models.wavegru import scan


@numba.njit
def exp(x, out):
    for i in range(0, len(x), simd.LANES):
        simd.store(out, i, simd.exp(simd.load(x, i)))


@numba.njit
def draw_codes(scratch, logits, noise, temperature, codes):
    for i in range(len(codes)):
        codes[i] = sampler.draw_code(scratch, logits[i], noise[i], temperature)


def draw(logits, noise, temperature):
    codes, scratch = np.empty(len(logits), int), sampler.make_scratch(16)
    draw_codes(scratch, np.float32(logits), np.float32(noise), np.float32(temperature), codes)
    return codes


def test_exp_is_right_to_rounding_and_ends_in_zero():
    x, out = np.linspace(-87, 88, 2**16, dtype="f"), np.empty(2**16, "f")
    exp(x, out)
    np.testing.assert_allclose(out, np.exp(np.float64(x)), rtol=2**-23)
    exp(np.float32([-88.1, -1e9, -np.inf, 0] * 4), out)
    assert out[:4].tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize("density", [0, 0.1, 1])
def test_a_packed_matrix_multiplies_as_the_dense_one(density):
    rng = np.random.default_rng(0)
    kept = rng.random((64, 128)) < density * rng.exponential(size=128)
    kernel = (rng.normal(size=(256, 512)) * kept.repeat(4, 0).repeat(4, 1))[:254, :509]
    x, out = rng.normal(size=256).astype("f"), np.full(512, np.nan, "f")
    matrix = pack_matrix(kernel)
    sampler.multiply(matrix, x, out)
    np.testing.assert_allclose(out, np.pad(x[:254] @ kernel, (0, 3)), atol=2e-5)
    assert 4 * len(matrix.blocks) <= 1.15 * kept.sum()


def test_arrays_start_on_a_cache_line():
    arrays = [aligned_zeros(size) for size in range(1, 40)]
    assert not any(array.ctypes.data % 64 for array in arrays)


@pytest.mark.parametrize("temperature", [1e-6, 0.3, 1, 50])
def test_draws_are_the_scans(temperature):
    rng = np.random.default_rng(0)
    logits, noise = rng.normal(0, 3, (4000, 256)).astype("f"), rng.random(4000, "f")
    difference = draw(logits, noise, temperature) - scan.draw_code(logits, noise, temperature)
    assert np.count_nonzero(difference) <= 2  # Rounding.


@pytest.mark.parametrize("uniform", [0, 1 - 2**-23])
def test_the_most_extreme_noise_draws_no_code_without_weight(uniform):
    rng = np.random.default_rng(0)
    logits = np.full((4000, 256), -200.0)
    logits[:, 97:109] = rng.normal(size=(4000, 12))
    assert set(draw(logits, np.full(4000, uniform), 1)) == {108 if uniform else 97}

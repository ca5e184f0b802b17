import jax
import numpy as np

from vocoder_tpu.kernels.sine import phasor, sine_squared


def test_the_series_is_as_good_as_float32_allows():
    x = np.linspace(-300, 300, 100_001, dtype=np.float32)
    value, slope = jax.jit(jax.vmap(jax.value_and_grad(sine_squared)))(x)
    np.testing.assert_allclose(value, np.sin(x.astype(float)) ** 2, rtol=0, atol=5e-7)
    np.testing.assert_allclose(slope, np.sin(2 * x.astype(float)), rtol=0, atol=1e-6)


def test_huge_angles_stay_in_range():
    value = sine_squared(np.float32([1e9, -1e20, 3e38]))
    assert np.all((value >= 0) & (value <= 1.000001))


def test_the_phasor_and_its_gradient():
    angles = np.linspace(-300, 300, 10_001, dtype="f")
    parts, slopes = jax.jvp(phasor, (angles,), (np.ones_like(angles),))
    np.testing.assert_allclose(parts, [np.cos(angles), np.sin(angles)], atol=2e-6)
    np.testing.assert_allclose(slopes, [-np.sin(angles), np.cos(angles)], atol=2e-6)

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from vocoder_tpu.kernels.fourier import irfft, rfft
from vocoder_tpu.kernels.target import lowering_for

X, WEIGHTS = (
    np.random.default_rng(0).normal(size=shape).astype("f") for shape in ((3, 20), (2, 3, 11))
)


@pytest.mark.parametrize("target", ["cpu", "tpu"])
def test_both_transforms_and_the_gradient_are_the_usual_ones(target):
    def usual(x):
        return jnp.fft.rfft(x).real, jnp.fft.rfft(x).imag

    def gradient(transform):
        return jax.grad(lambda x: jnp.sum(jnp.stack(transform(x)) * WEIGHTS))(jnp.asarray(X))

    with lowering_for(target):
        np.testing.assert_allclose(rfft(jnp.asarray(X)), usual(X), atol=1e-5)
        np.testing.assert_allclose(gradient(rfft), gradient(usual), atol=1e-5)
        inverse = irfft(*jnp.asarray(WEIGHTS))
    np.testing.assert_allclose(inverse, np.fft.irfft(WEIGHTS[0] + 1j * WEIGHTS[1]), atol=1e-6)

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from vocoder_tpu.kernels import fourier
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


@pytest.mark.parametrize("frames", [1, 31, 200])
def test_no_fft_is_large_enough_for_xla_to_share_among_its_threads(frames, monkeypatch):
    monkeypatch.setattr(fourier, "FFT_MAY_DEADLOCK", True)
    x = np.random.default_rng(0).normal(size=(2, frames, 1024)).astype("f")
    there_and_back = jax.jit(jax.value_and_grad(lambda x: jnp.sum(irfft(*rfft(x)) ** 2) / 2))
    np.testing.assert_allclose(there_and_back(x)[1], x, atol=1e-5)
    rows = re.findall(r"stablehlo\.fft.*-> tensor<(\d+)x", there_and_back.lower(x).as_text())
    assert rows and max(map(int, rows)) * 1024 < 2**15

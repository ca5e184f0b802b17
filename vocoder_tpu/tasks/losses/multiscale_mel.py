"""The multi-scale mel loss (Kumar et al., 2023), as BigVGAN-v2 has it."""

import jax
import jax.numpy as jnp

from vocoder_tpu.audio.mel import LEAST_EPSILON, MelSpec, mel_filters
from vocoder_tpu.audio.stft import exact_matmul
from vocoder_tpu.datasets.batch import Batch
from vocoder_tpu.kernels.fourier import centered_stft, magnitude
from vocoder_tpu.models.gan_model import Generated
from vocoder_tpu.tasks.losses.base import LOSSES, ReconstructionLoss, l1

BANDS = {32: 5, 64: 10, 128: 20, 256: 40, 512: 80, 1024: 160, 2048: 320}  # For each FFT size.
FLOOR = 1e-5


def multiscale_mel_loss(generated: Generated, batch: Batch, spec: MelSpec) -> jax.Array:
    """The sum over seven scales of mean |log10 mel - log10 mel'|."""
    rate = spec.sample_rate

    def log_mel(audio: jax.Array, size: int) -> jax.Array:
        filters = mel_filters(MelSpec(rate, size, size, size, BANDS[size], max_hz=rate / 2))
        bands = exact_matmul(magnitude(centered_stft(audio, size), LEAST_EPSILON), filters)
        return jnp.log10(jnp.maximum(bands, FLOOR))

    terms = [l1(log_mel(generated.audio, size), log_mel(batch.audio, size)) for size in BANDS]
    return jnp.sum(jnp.stack(terms), axis=0)


LOSSES.register("multiscale_mel")(ReconstructionLoss(multiscale_mel_loss))

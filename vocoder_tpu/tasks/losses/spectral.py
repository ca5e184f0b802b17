"""A multi-scale spectral loss, from windows that resolve pulses to ones that resolve harmonics."""

import math

import jax
import jax.numpy as jnp

from vocoder_tpu.audio.mel import MelSpec, mel_filters
from vocoder_tpu.audio.stft import exact_matmul, hann, split_frames
from vocoder_tpu.datasets.batch import Batch
from vocoder_tpu.kernels.fourier import magnitude, rfft
from vocoder_tpu.models.gan_model import Generated
from vocoder_tpu.tasks.losses.base import LOSSES, ReconstructionLoss, l1

SIZES = (128, 512, 1024, 2048)  # At about 22,050 Hz. They double with the rate.
BANDS_PER_SAMPLE = 5 / 32
FLOOR = 1e-5
ROOT_WEIGHT = 8


def spectral_loss(generated: Generated, batch: Batch, spec: MelSpec) -> jax.Array:
    """The mean over scales of |log mel - log mel'| + 8 |sqrt S - sqrt S'| / size ** 0.25.

    The first term hears quiet bands as well as loud ones (Kumar et al., 2023). The second, on
    the STFT's own bins, stresses the loud harmonics. Scales longer than a slice are left out.
    """
    factor = 2 ** round(math.log2(spec.sample_rate / 22_050))
    terms = []
    for size in (size for size in SIZES if size * factor <= batch.audio.shape[-1]):
        length, bands = int(size * factor), int(size * BANDS_PER_SAMPLE)
        filters = mel_filters(
            MelSpec(spec.sample_rate, length, length, length, bands, max_hz=spec.sample_rate / 2)
        )
        spectra = [
            magnitude(rfft(split_frames(audio, length, length // 4, length) * hann(length)))
            for audio in (generated.audio, batch.audio)
        ]
        mels = [jnp.log(jnp.maximum(exact_matmul(each, filters), FLOOR)) for each in spectra]
        terms.append(l1(*mels) + ROOT_WEIGHT / length**0.25 * l1(*map(jnp.sqrt, spectra)))
    return sum(terms, jnp.zeros(len(batch.audio))) / max(len(terms), 1)


LOSSES.register("spectral")(ReconstructionLoss(spectral_loss))

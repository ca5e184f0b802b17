"""A multi-scale spectral loss, from windows that resolve pulses to ones that resolve harmonics."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp

from vocoder_tpu.audio.mel import MelSpec, mel_filters
from vocoder_tpu.audio.stft import exact_matmul, hann, split_frames
from vocoder_tpu.datasets.batch import Batch
from vocoder_tpu.kernels.fourier import magnitude, rfft
from vocoder_tpu.models.gan_model import Generated
from vocoder_tpu.tasks.losses.base import LOSSES, ReconstructionLoss, l1

SIZES = (128, 512, 1024, 2048)  # At about 22,050 Hz. They double with the rate.
COMB_SIZES = (512,)
BANDS_PER_SAMPLE = 5 / 32
FLOOR, SOFT_FLOOR = 1e-5, 3e-3
ROOT_WEIGHT = 8
Compression = Callable[[jax.Array], jax.Array]


def floored_log(mel: jax.Array) -> jax.Array:
    return jnp.log(jnp.maximum(mel, FLOOR))


def soft_log(mel: jax.Array) -> jax.Array:
    return jnp.log(mel + SOFT_FLOOR)


def spectral_distance(
    generated: jax.Array, recorded: jax.Array, sizes: tuple[int, ...], rate: int, log: Compression
) -> jax.Array:
    """The mean over scales of |log mel - log mel'| + 8 |sqrt S - sqrt S'| / size ** 0.25.

    The first term hears quiet bands as well as loud ones (Kumar et al., 2023). The second, on
    the STFT's own bins, stresses the loud harmonics. Scales longer than a slice are left out.
    """
    factor = 2 ** round(math.log2(rate / 22_050))
    terms = []
    for size in (size for size in sizes if size * factor <= recorded.shape[-1]):
        length, bands = int(size * factor), int(size * BANDS_PER_SAMPLE)
        filters = mel_filters(MelSpec(rate, length, length, length, bands, max_hz=rate / 2))
        spectra = [
            magnitude(rfft(split_frames(audio, length, length // 4, length) * hann(length)))
            for audio in (generated, recorded)
        ]
        mels = [log(exact_matmul(each, filters)) for each in spectra]
        terms.append(l1(*mels) + ROOT_WEIGHT / length**0.25 * l1(*map(jnp.sqrt, spectra)))
    return sum(terms, jnp.zeros(len(recorded))) / max(len(terms), 1)


def spectral_loss(generated: Generated, batch: Batch, spec: MelSpec) -> jax.Array:
    return spectral_distance(generated.audio, batch.audio, SIZES, spec.sample_rate, floored_log)


def loud_spectral_loss(generated: Generated, batch: Batch, spec: MelSpec) -> jax.Array:
    """Deaf to the faintest bands. A trained generator gives up its texture to match those."""
    return spectral_distance(generated.audio, batch.audio, SIZES, spec.sample_rate, soft_log)


def comb_loss(generated: Generated, batch: Batch, spec: MelSpec) -> jax.Array:
    """The same distance, between what a comb filter, x[n] - x[n - hop], leaves of each.

    No spectrum of noise can be predicted exactly, so a generator scores best by repeating one
    waveform in every frame, which buzzes. The comb cancels such a waveform, and not real noise.
    """
    hop = spec.hop_length
    combed = (audio[:, hop:] - audio[:, :-hop] for audio in (generated.audio, batch.audio))
    return spectral_distance(next(combed), next(combed), COMB_SIZES, spec.sample_rate, soft_log)


LOSSES.register("spectral")(ReconstructionLoss(spectral_loss))
LOSSES.register("loud_spectral")(ReconstructionLoss(loud_spectral_loss))
LOSSES.register("comb")(ReconstructionLoss(comb_loss))

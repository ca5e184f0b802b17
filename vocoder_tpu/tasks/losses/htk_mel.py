"""Vocos's mel loss (Siuzdak, 2024). It has its own definition, whichever mel the model reads."""

import dataclasses

import jax

from vocoder_tpu.audio.mel import MelSpec, log_mel
from vocoder_tpu.audio.mel_formats import DEFINITIONS
from vocoder_tpu.datasets.batch import Batch
from vocoder_tpu.models.gan_model import Generated
from vocoder_tpu.tasks.losses.base import LOSSES, ReconstructionLoss, l1


def htk_mel_loss(generated: Generated, batch: Batch, spec: MelSpec) -> jax.Array:
    """The mean absolute error of the log of 100 HTK bands, up to the Nyquist frequency."""
    rate = spec.sample_rate
    spec = dataclasses.replace(DEFINITIONS["vocos"], sample_rate=rate, max_hz=rate / 2)
    return l1(log_mel(generated.audio, spec), log_mel(batch.audio, spec))


LOSSES.register("htk_mel")(ReconstructionLoss(htk_mel_loss))

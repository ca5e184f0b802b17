"""HiFi-GAN's mel loss (Kong et al., 2020)."""

import jax

from vocoder_tpu.audio.mel import MelSpec, mel_l1
from vocoder_tpu.datasets.batch import Batch
from vocoder_tpu.models.gan_model import Generated
from vocoder_tpu.tasks.losses.base import LOSSES, ReconstructionLoss


def mel_loss(generated: Generated, batch: Batch, spec: MelSpec) -> jax.Array:
    return mel_l1(generated.audio, batch.audio, spec)


LOSSES.register("mel")(ReconstructionLoss(mel_loss))

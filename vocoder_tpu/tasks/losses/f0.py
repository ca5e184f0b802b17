"""Losses on a predicted F0."""

import jax

from vocoder_tpu.audio.mel import MelSpec
from vocoder_tpu.datasets.batch import Batch
from vocoder_tpu.models.gan_model import Generated
from vocoder_tpu.tasks.losses.base import LOSSES, ReconstructionLoss, l1


def f0_loss(generated: Generated, batch: Batch, spec: MelSpec) -> jax.Array:
    """The mean absolute error in Hz, where an unvoiced frame's target is 0."""
    assert generated.f0 is not None
    return l1(generated.f0, batch.f0)


LOSSES.register("f0")(ReconstructionLoss(f0_loss, needs_f0=True))

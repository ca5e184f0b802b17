"""A vocoder that is no relative of HiFi-GAN: each frame sets the levels of a bank of sines."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np

from vocoder_tpu.models.base import MODELS
from vocoder_tpu.models.gan_model import GanModel, Generated


@MODELS.register("sine_bank")
class SineBank(GanModel):
    sines: int = 8

    @property
    def context_frames(self):
        return 1

    @nn.compact
    def __call__(self, mel, keys):
        levels = nn.Conv(self.sines, (3,), padding="VALID")(self.standardize(mel))
        hop = self.mel_spec.hop_length
        cycles = np.outer(np.arange(1, self.sines + 1), np.arange(hop) / hop)
        frames = nn.sigmoid(levels) @ jnp.sin(2 * np.pi * cycles) / self.sines
        return Generated(frames.reshape(mel.shape[0], -1))

    def render(self, carry, window):
        return carry, self(window.mel, window.keys).audio

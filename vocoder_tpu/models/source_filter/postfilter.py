"""A learned filter on frames half as long as the mel's, which sharpens what changes quickly."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from vocoder_tpu.audio.mel import MelSpec
from vocoder_tpu.base.arrays import crop
from vocoder_tpu.layers.dense import Dense
from vocoder_tpu.models.source_filter.bands import amplified, log_bands
from vocoder_tpu.models.source_filter.frames import OVERLAP, overlap_add, quarters_of, stft

BANDS = 40
MAX_LOG_GAIN = 4.0
TYPICAL_LEVEL, TYPICAL_SPREAD = -5.0, 2.5


def standardized(bands: jax.Array) -> jax.Array:
    return (bands - TYPICAL_LEVEL) / TYPICAL_SPREAD


class Postfilter(nn.Module):
    width: int
    mel_spec: MelSpec
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, hops: jax.Array, features: jax.Array, strength: jax.Array) -> jax.Array:
        """(batch, hops, hop) -> (batch, samples), shorter by a hop and a half at each end.

        `features` and `strength` have a row for each frame, around the same instant as `hops`.
        """
        batch, count, half = hops.shape[0], hops.shape[1], hops.shape[2] // 2
        rate, size = self.mel_spec.sample_rate, OVERLAP * half
        spec = MelSpec(rate, size, size, half, BANDS, max_hz=rate / 2)
        spectrum = stft(hops.reshape(batch, 2 * count, half), size)

        def twice(x: jax.Array) -> jax.Array:
            """A row for each short frame: at a frame's centre, then half way to the next."""
            return x.reshape(batch, 2 * (count - 1), x.shape[-1] // 2)[:, :-1]

        x = twice(Dense(2 * self.width, self.dtype, name="wanted")(crop(features, count - 1)))
        x += Dense(self.width, self.dtype, name="found")(standardized(log_bands(spectrum, spec)))
        gains = Dense(BANDS, starts_at_zero=True, name="gains")(nn.gelu(x))
        gains = jnp.clip(gains, -MAX_LOG_GAIN, MAX_LOG_GAIN)
        gains *= twice(jnp.stack([crop(strength, count - 1)] * 2, axis=-1))
        audio = overlap_add(quarters_of(amplified(spectrum, gains, spec), half))
        return audio.reshape(batch, (2 * count - 6) * half)

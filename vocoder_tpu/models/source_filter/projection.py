"""Mel projections: fast Griffin-Lim (Perraudin et al., 2013), towards a mel and not a magnitude.

Each takes the STFT of the audio so far, and scales its bins until they have the wanted mel. Its
phase and fine structure stay.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp

from vocoder_tpu.audio.mel import MelSpec
from vocoder_tpu.base.arrays import crop
from vocoder_tpu.kernels.fourier import Parts
from vocoder_tpu.layers.dense import Dense
from vocoder_tpu.models.source_filter.bands import amplified, log_bands, smoothed
from vocoder_tpu.models.source_filter.frames import OVERLAP, quarters_of, spectrum_of

MOMENTUM = 0.8
OVERRELAXATION = 1.3  # Overlapping frames and bands undo part of each correction.
MAX_CORRECTION = 6.0
WIDTH = 128


def projection_radius(count: int) -> int:
    """The frames that `count` projections use up on each side."""
    return count + OVERLAP - 2


class Projections(nn.Module):
    """Frames overlap three neighbours on each side, so a plain iteration looks three further.

    Here a neighbour `d` frames away is heard as it was `d` iterations ago. The far ones overlap
    little, so that converges about as fast, and each iteration looks only one frame further.
    """

    mel_spec: MelSpec

    def setup(self) -> None:
        # One small network adjusts every iteration's correction.
        self.of_frame, self.of_error = Dense(WIDTH), Dense(WIDTH)
        self.adjustments = Dense(2 * self.mel_spec.bands, starts_at_zero=True)

    def __call__(
        self,
        spectrum: Parts,
        wanted: jax.Array,
        hidden: jax.Array,
        count: int,
        smoothing: jax.Array | None,
        strength: jax.Array,
    ) -> list[jax.Array]:
        """Returns what each frame adds to its hops.

        With `smoothing`, only the envelope is matched. `strength` scales the learned adjustments.
        """

        def levels(bands: jax.Array) -> jax.Array:
            if smoothing is None:
                return bands
            return jnp.log(smoothed(jnp.exp(2 * bands), crop(smoothing, bands.shape[1]))) / 2

        spec, total = self.mel_spec, spectrum[0].shape[1]
        wanted, of_frame = levels(crop(wanted, total)), self.of_frame(hidden)
        history, before = [quarters_of(spectrum, spec.hop_length)] * (OVERLAP - 1), None
        for done in range(1, count + 1):
            frames = total - 2 * projection_radius(done)
            heard = [heard_quarter(history, quarter, frames) for quarter in range(OVERLAP)]
            spectrum = spectrum_of(heard, spec.fft_size)
            error = crop(wanted, frames) - levels(log_bands(spectrum, spec))
            learned = self.adjustments(nn.gelu(crop(of_frame, frames) + self.of_error(2 * error)))
            # Bounded, so that whatever the weights, a large error shrinks.
            scale, offset = (
                jnp.tanh(learned[..., : spec.bands]),
                jnp.tanh(0.3 * learned[..., spec.bands :]),
            )
            error += crop(strength, frames)[..., None] * (0.5 * scale * error + offset)
            correction = jnp.clip(OVERRELAXATION * error, -MAX_CORRECTION, MAX_CORRECTION)
            spectrum = now = amplified(spectrum, correction, spec)
            if before is not None:
                real, imaginary = (
                    x + MOMENTUM * (x - crop(y, frames)) for x, y in zip(now, before)
                )
                spectrum = real, imaginary
            history, before = [*history[1:], quarters_of(spectrum, spec.hop_length)], now
        return history[-1]


def heard_quarter(history: list[list[jax.Array]], quarter: int, frames: int) -> jax.Array:
    """The audio under one hop of each of the middle `frames`: the sum of four frames' parts."""
    parts = []
    for theirs in range(OVERLAP):
        distance = quarter - theirs
        part = history[-max(abs(distance), 1)][theirs]
        start = (part.shape[1] - frames) // 2 + distance
        parts.append(part[:, start : start + frames])
    return sum(parts[1:], parts[0])

"""Undoing the blur of an acoustic model's mel, so that the projections have a sharp one to meet."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from vocoder_tpu.base.arrays import crop
from vocoder_tpu.layers.convnext import shifted
from vocoder_tpu.layers.dense import Dense

RADIUS = 2  # In frames, and in bands.
WIDTH = 32
MAX_WEIGHT, MAX_CHANGE = 8.0, 2.5
STEADY = 0.02  # A mean curvature in time, below that of blurred speech.


def soft_clip(x: jax.Array, limit: float) -> jax.Array:
    return limit * jnp.tanh(x / limit)


def curvature_in_time(mel: jax.Array) -> jax.Array:
    before, here, after = shifted(mel, 3)
    return here - (before + after) / 2


def curvature_in_bands(mel: jax.Array) -> jax.Array:
    held = jnp.concatenate([mel[..., :1], mel, mel[..., -1:]], axis=-1)
    return mel - (held[..., :-2] + held[..., 2:]) / 2


class Restoration(nn.Module):
    """Unsharp masking, with weights that each frame takes from how rough the mel is around it.

    A true mel is rough, and learns weights of zero.
    """

    @nn.compact
    def __call__(self, mel: jax.Array) -> jax.Array:
        frames, terms = mel.shape[1] - 2 * RADIUS, []
        for order in range(RADIUS + 1):
            mel = curvature_in_time(mel) if order else mel
            terms.append(crop(mel, frames))
            for _ in range(RADIUS):
                terms.append(curvature_in_bands(terms[-1]))
        restored, *details = terms
        roughness = jnp.stack([jnp.abs(each).mean(-1) for each in details], -1)
        x = jnp.log(roughness + 1e-3) + 2
        for layer in range(2):
            x = nn.relu(Dense(WIDTH, name=f"hidden_{layer}")(x))
        weights = soft_clip(Dense(len(details), starts_at_zero=True, name="weights")(x), MAX_WEIGHT)
        # A sound that does not move at all is unlike any that trained it, and is left alone.
        weights *= jnp.minimum(roughness[..., RADIUS : RADIUS + 1] / STEADY, 1)
        change = sum(weights[..., i : i + 1] * each for i, each in enumerate(details))
        return restored + soft_clip(jnp.asarray(change), MAX_CHANGE)

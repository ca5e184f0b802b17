"""F0 as a distribution over pitches, as in CREPE (Kim et al., 2018), beside a voicing logit."""

import jax
import jax.numpy as jnp
import numpy as np

LOG_PITCHES = np.linspace(np.log(50), np.log(1100), 160, dtype=np.float32)  # 34 cents apart.
LOGITS = len(LOG_PITCHES) + 1  # Voicing comes last.
NEIGHBOURS = 4
TARGET_SPREAD = 0.015  # In natural logs of Hz.


def decode_pitch(logits: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Hz in every frame, voiced or not, and whether each is voiced.

    The mean is taken near the peak alone, or doubt between two octaves would land between them.
    """
    scores = jax.lax.stop_gradient(logits[..., :-1])
    peak = jnp.argmax(scores, axis=-1)[..., None]
    near = jnp.abs(np.arange(len(LOG_PITCHES), dtype=np.int32) - peak) <= NEIGHBOURS
    weights = jax.nn.softmax(jnp.where(near, scores, -1e9))
    return jnp.exp(jnp.sum(weights * LOG_PITCHES, axis=-1)), logits[..., -1] > 0


def pitch_loss(logits: jax.Array, f0: jax.Array) -> jax.Array:
    """Each example's cross-entropy: of the pitch where it is voiced, and of the voicing."""
    distances = (LOG_PITCHES - jnp.log(jnp.maximum(f0, 1))[..., None]) / TARGET_SPREAD
    targets = jax.nn.softmax(-(distances**2) / 2)
    of_pitch = -jnp.sum(targets * jax.nn.log_softmax(logits[..., :-1]), axis=-1)
    of_voicing = jax.nn.softplus(jnp.where(f0 > 0, -1, 1) * logits[..., -1])
    return jnp.mean(of_pitch * (f0 > 0) + 0.2 * of_voicing, axis=-1)

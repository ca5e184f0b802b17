"""First weights that already hold what WaveGRU is slowest to learn."""

import jax
import jax.numpy as jnp
import numpy as np

from vocoder_tpu.audio import mu_law

LONGEST_MEMORY = 40  # In samples.
FREQUENCY_RATIO = 1.25


def ordered_embedding(_: jax.Array, shape: tuple[int, int]) -> jax.Array:
    """Neighbouring codes start alike, where random rows would hide that the codes are ordered.

    Three quarters of the columns are sinusoids of the code. The rest are the sample's own value at
    ever higher gains, which linear prediction needs.
    """
    codes, linear = shape[0], shape[1] // 4
    column = np.arange(shape[1] - linear)
    quarter_turns = np.linspace(-1, 1, codes)[:, None] * FREQUENCY_RATIO ** (column // 2)
    waves = np.sqrt(2) * np.sin(np.pi / 2 * (quarter_turns + column % 2))
    values = 3 * np.tanh(mu_law.CODE_VALUES[:, None] * np.geomspace(1, 128, linear))
    return jnp.asarray(np.hstack([waves, values]), jnp.float32)


def chrono_bias(_: jax.Array, shape: tuple[int]) -> jax.Array:
    """Update gates with memories of every length (Tallec and Ollivier, 2018), as pitch needs."""
    return -jnp.linspace(0, np.log(LONGEST_MEMORY), shape[0])

"""A model's own F0 for a clip of any length, and moving it."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from vocoder_tpu.base.arrays import Params
from vocoder_tpu.inference.arguments import MAX_F0_HZ
from vocoder_tpu.models.base import VOICED_ABOVE_HZ, VocoderModel

PIECE_FRAMES = (16, 128, 1024)  # Without context.


@functools.partial(jax.jit, static_argnums=0)
def whole_pitch(model: VocoderModel, params: Params, mel: jax.Array) -> jax.Array:
    with jax.default_matmul_precision("highest"):
        return jnp.asarray(model.apply({"params": params}, mel[None], method="pitch"))[0]


def predict_pitch(model: VocoderModel, params: Params, mel: np.ndarray) -> np.ndarray:
    """In overlapping pieces. The model takes each for a clip, so none runs over the clip's ends."""
    frames, context = len(mel), model.context_frames
    step = max((step for step in PIECE_FRAMES if step + 2 * context <= frames), default=frames)
    size, f0 = min(step + 2 * context, frames), np.empty(frames, np.float32)
    for start in range(0, frames, step):
        first = min(max(start - context, 0), frames - size)
        piece = np.maximum(mel[first : first + size].astype(np.float32), model.mel_spec.silence)
        predicted = np.asarray(whole_pitch(model, params, piece))
        f0[start : start + step] = predicted[start - first :][:step]
    return f0


def transposed(f0: np.ndarray, semitones: float) -> np.ndarray:
    """Unvoiced frames stay so."""
    moved = np.minimum(f0 * np.float32(2 ** (semitones / 12)), MAX_F0_HZ)
    return np.where(f0 > VOICED_ABOVE_HZ, moved, f0)

"""The unit of synthesis: a window of frames, and what turns it into audio."""

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from vocoder_tpu.base.arrays import Array


class Window(NamedTuple):
    """A stretch of frames from each of a batch of clips, with the model's context on both sides."""

    mel: Array  # (batch, context + frames + context, bands); silence beyond a clip's ends.
    position: Array  # (batch,): the place in its clip of the first wanted frame.
    remaining: Array  # (batch,): the frames from there to the clip's end.
    count: Array  # (batch,): how much further on the next window starts.
    seed: Array  # (batch,)
    f0: Array | None = None  # Hz, laid out as `mel` is.
    temperature: Array = 1.0

    @property
    def keys(self) -> jax.Array:
        return jax.vmap(jax.random.key)(self.seed)


class WholeClips(Window):
    """A window that starts where its clips do, and holds all of them, with no context.

    Only a model that `pads_itself` is given one.
    """


def frame_keys(keys: jax.Array, first_frame: jax.Array, frames: int) -> jax.Array:
    """(batch, frames) keys tied to each frame's place, so noise ignores how a clip is cut up."""
    places = (first_frame[:, None] + jnp.arange(frames)).astype(jnp.uint32)
    return jax.vmap(jax.vmap(jax.random.fold_in, (None, 0)))(keys, places)


class Renderer(Protocol):
    """Runs one model, with its weights, on windows."""

    window_sizes: tuple[int, ...]  # In frames, without context, ascending.
    max_clips: int  # In one window.
    max_windows: int  # At once, each on a thread. More than one only if there is no carry.

    def start(self, clips: int) -> Any:
        """The carry for a first window."""

    def for_one_stream(self) -> "Renderer":
        """One that may reuse its work, as each window will follow on from the last."""

    def render(self, carry: Any, window: Window) -> tuple[Any, np.ndarray]:
        """The next carry, and at least `window.count` frames of audio for each clip."""

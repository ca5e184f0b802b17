"""What adversarial training, and an export as one graph, ask of a vocoder."""

from typing import Any, ClassVar, Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from vocoder_tpu.models.base import VocoderModel


class Generated(NamedTuple):
    audio: jax.Array  # (batch, frames * hop)
    f0: jax.Array | None = None  # (batch, frames), in Hz, from a model that has the "f0" control.
    losses: dict[str, jax.Array] | None = None  # (batch,) for each of the model's `own_losses`.


class Recording(NamedTuple):
    """What a training slice should become."""

    audio: jax.Array
    f0: jax.Array | None  # In Hz, 0 where unvoiced, for a model that has the "f0" control.


class GraphInput(NamedTuple):
    """An optional input of an exported graph, beside the mel."""

    per_frame: bool  # Its shape starts with (batch, frames), and otherwise with (batch,).
    shape: tuple[int, ...]  # The rest of its shape.
    default: Literal["minus_one", "normal", "uniform"]  # What the graph makes if it is left out.
    scale: tuple[float, ...] = (1.0,)  # Multiplies that, along the last axis.


class GanModel(VocoderModel):
    task: ClassVar[str] = "gan"
    # Losses on its inner predictions, which `teacher_forced` returns and a recipe weighs by name.
    own_losses: ClassVar[tuple[str, ...]] = ()

    @property
    def slice_context(self) -> int:
        """The frames of real context on each side of a training slice."""
        return self.context_frames

    def __call__(self, mel: jax.Array, keys: Any) -> Generated:
        """Runs on (batch, frames + 2 * slice_context, bands), with a random key an example."""
        raise NotImplementedError

    def teacher_forced(self, mel: jax.Array, keys: jax.Array, recording: Recording) -> Generated:
        """The same, but a model may lean on the recording, as a source does for its pitch."""
        return self(mel, keys)

    @property
    def graph_inputs(self) -> dict[str, GraphInput]:
        """ONNX cannot draw JAX's random numbers, so a model's noise is an input there."""
        return {}

    def whole_clips(self, mel: jax.Array, inputs: dict[str, jax.Array]) -> jax.Array:
        """The audio of (batch, frames, bands), for any number of frames, given `graph_inputs`."""
        return self(self.with_silence(mel), None).audio

    @nn.nowrap
    def with_silence(self, mel: jax.Array) -> jax.Array:
        """Whole clips as training slices."""
        margins = [(0, 0), (self.slice_context, self.slice_context), (0, 0)]
        return jnp.pad(mel, margins, constant_values=self.mel_spec.silence)

"""What every vocoder provides."""

from collections.abc import Callable
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike

from vocoder_tpu.audio.mel import MelSpec
from vocoder_tpu.base.arrays import Params
from vocoder_tpu.base.registry import Registry
from vocoder_tpu.models.window import Renderer, Window

VOICED_ABOVE_HZ = 10.0  # A frame of a lower F0 is unvoiced.


class VocoderModel(nn.Module):
    """A network that turns `mel_spec` frames into audio. Its fields are its architecture."""

    mel_spec: MelSpec = MelSpec()
    dtype: DTypeLike = jnp.float32  # Of the arithmetic. Parameters are always float32.
    mel_mean: float = 0.0  # A centred and scaled input speeds up the first steps.
    mel_std: float = 1.0

    task: ClassVar[str]  # The name in `tasks.TASKS` of the way that it trains.
    controls: ClassVar[tuple[str, ...]] = ()  # Which of a window's optional fields it obeys.

    @property
    def context_frames(self) -> int:
        """The receptive field: how many frames on each side of a frame its audio depends on."""
        raise NotImplementedError

    @property
    def lookahead_frames(self) -> int:
        """How many later frames a stream must wait for. A causal model ignores the rest."""
        return self.context_frames

    @property
    def pads_itself(self) -> bool:
        """Whether `render` also takes `WholeClips`, which spares a short clip most of its work."""
        return False

    @nn.nowrap
    def standardize(self, mel: jax.Array) -> jax.Array:
        return ((mel - self.mel_mean) / self.mel_std).astype(self.dtype)

    @nn.nowrap
    def initial_carry(self, batch: int) -> Any:
        """What `render` remembers at the start of a clip."""
        return ()

    def render(self, carry: Any, window: Window) -> tuple[Any, jax.Array]:
        """Returns the next window's carry, and (batch, frames * hop) samples."""
        raise NotImplementedError

    def render_clips(
        self,
        mel: jax.Array,
        seed: ArrayLike,
        f0: jax.Array | None = None,
        temperature: ArrayLike = 1.0,
    ) -> jax.Array:
        """The audio of (batch, frames, bands), with each whole clip as one window."""
        batch, frames, _ = mel.shape
        margins, silence = [(0, 0), (self.context_frames,) * 2], self.mel_spec.silence
        length = jnp.full(batch, frames, jnp.int32)
        window = Window(
            mel=jnp.pad(jnp.maximum(mel, silence), [*margins, (0, 0)], constant_values=silence),
            position=jnp.zeros(batch, jnp.int32),
            remaining=length,
            count=length,
            seed=jnp.full(batch, seed).astype(jnp.uint32),
            f0=None if f0 is None else jnp.pad(f0, margins),
            temperature=temperature,
        )
        return self.render(self.initial_carry(batch), window)[1]

    def pitch(self, mel: jax.Array) -> jax.Array:
        """The (batch, frames) Hz of whole clips, from a model that has the "f0" control."""
        raise NotImplementedError

    @nn.nowrap
    def choose_renderer(self, params: Params, in_jax: Callable[[], Renderer]) -> Renderer:
        """`in_jax()` runs `render`. A model may have a faster way of its own."""
        return in_jax()

    @nn.nowrap
    def initial_params(self, key: jax.Array) -> Params:
        """Fresh parameters, with their norms not yet folded."""
        mel = jnp.zeros((1, 2 * self.context_frames + 1, self.mel_spec.bands))
        zero, one = jnp.zeros(1, jnp.int32), jnp.ones(1, jnp.int32)
        window = Window(mel, position=zero, remaining=one, count=one, seed=zero)
        return self.init(key, self.initial_carry(1), window, method="render")["params"]


MODELS: Registry[type[VocoderModel]] = Registry("model.kind", "vocoder_tpu.models")

"""What every vocoder provides."""

from collections.abc import Callable
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from vocoder_tpu.audio.mel import MelSpec
from vocoder_tpu.base.arrays import Params
from vocoder_tpu.base.registry import Registry
from vocoder_tpu.models.window import Renderer, Window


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

"""The HiFi-GAN generator (Kong et al., 2020)."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from vocoder_tpu.base.errors import require
from vocoder_tpu.layers.edges import Edges
from vocoder_tpu.models.base import MODELS
from vocoder_tpu.models.gan_model import Generated
from vocoder_tpu.models.generator import Generator
from vocoder_tpu.models.window import Window


@MODELS.register("hifigan")
class HifiGan(Generator):
    band_means: tuple[float, ...] = ()  # Taken from the mel before it is padded, as in SpeechT5.
    # These two end a clip as an imported model's own code does. Training slices ignore them.
    reflection_padded: bool = False  # As in SpeechBrain, unless `zero_padded`.
    keeps_overhang: bool = False  # Later layers see the `overhangs`, as in AudioLDM.

    @property
    def context_frames(self) -> int:
        return self.margins()[0]

    @property
    def pads_itself(self) -> bool:
        return self.zero_padded and not self.keeps_overhang

    @property
    def reflects(self) -> bool:
        return self.reflection_padded and not self.zero_padded

    def __call__(self, mel: jax.Array, keys: jax.Array | None = None) -> Generated:
        return Generated(self.decode(mel, self.slice_edges(mel)))

    def render(self, carry: tuple[()], window: Window) -> tuple[tuple[()], jax.Array]:
        return carry, self.decode(window.mel, self.window_edges(window))

    def whole_clips(self, mel: jax.Array, inputs: dict[str, jax.Array]) -> jax.Array:
        """As one window, where a training slice would end otherwise."""
        if not (self.reflects or (self.keeps_overhang and self.zero_padded)):
            return super().whole_clips(mel, inputs)
        frames, start = mel.shape[1], jnp.zeros((1, 1), jnp.int32)
        margins = [(0, 0), (self.context_frames,) * 2, (0, 0)]
        mel = jnp.pad(mel, margins, constant_values=self.mel_spec.silence)
        return self.decode(mel, Edges(frames, "VALID", (start, start + frames), self.reflects))

    @nn.compact
    def decode(self, mel: jax.Array, edges: Edges) -> jax.Array:
        """(batch, frames, bands) -> (batch, edges.length * hop)."""
        if self.band_means:
            mel = mel - jnp.array(self.band_means, jnp.float32)
        x = self.stem(mel, edges)
        for stage, margin in enumerate(self.margins()[1:]):
            x, edges = self.upsample(stage, x, edges)
            if self.keeps_overhang:
                edges = edges.with_longer_clip(self.overhangs[stage])
            x = self.refine(stage, x, edges, margin)
        return jnp.tanh(self.head(x, edges, 1))[..., 0]

    def __post_init__(self) -> None:
        require(
            len(self.band_means) in (0, self.mel_spec.bands),
            f"model.band_means has {len(self.band_means)} values. It needs none, or one for each "
            f"of the {self.mel_spec.bands} bands.",
        )
        super().__post_init__()

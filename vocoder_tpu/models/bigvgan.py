"""The BigVGAN generator (Lee et al., 2023): HiFi-GAN's trunk with anti-aliased Snakes."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from vocoder_tpu.base.errors import require
from vocoder_tpu.layers.activations import AntiAliasedSnake
from vocoder_tpu.layers.blocks import AntiAliasedBlock
from vocoder_tpu.layers.conv import Conv, Upsample
from vocoder_tpu.layers.edges import Edges
from vocoder_tpu.models.base import MODELS
from vocoder_tpu.models.gan_model import Generated
from vocoder_tpu.models.generator import OUTER_TAPS, Generator
from vocoder_tpu.models.window import Window

ACTIVATIONS = ("snake", "snakebeta")


@MODELS.register("bigvgan")
class BigVgan(Generator):
    zero_padded: bool = True
    activation: str = "snakebeta"
    snake_log_scale: bool = True
    head_bias: bool = True
    head_tanh: bool = True  # Otherwise the audio is clipped.

    @property
    def snake_form(self) -> tuple[bool, bool]:
        return self.activation == "snakebeta", self.snake_log_scale

    @nn.nowrap
    def block(
        self, taps: int, dilations: tuple[int, ...], depth: int, _: bool, name: str
    ) -> AntiAliasedBlock:
        return AntiAliasedBlock(taps, dilations, depth, True, *self.snake_form, name=name)

    @property
    def block_radii(self) -> list[int]:
        return [
            AntiAliasedBlock.receptive_radius(taps, dilations, self.block_depth)
            for taps, dilations in zip(self.block_kernels, self.block_dilations)
        ]

    @property
    def context_frames(self) -> int:
        return self.margins(AntiAliasedSnake.RADIUS)[0]

    def __call__(self, mel: jax.Array, keys: jax.Array | None = None) -> Generated:
        return Generated(self.decode(mel, self.slice_edges(mel)))

    def render(self, carry: tuple[()], window: Window) -> tuple[tuple[()], jax.Array]:
        return carry, self.decode(window.mel, self.window_edges(window))

    @nn.compact
    def decode(self, mel: jax.Array, edges: Edges) -> jax.Array:
        """(batch, frames, bands) -> (batch, edges.length * hop)."""
        x = self.stem(mel, edges)
        for stage, margin in enumerate(self.margins(AntiAliasedSnake.RADIUS)[1:]):
            rate, taps = self.upsample_rates[stage], self.upsample_kernels[stage]
            layer = Upsample(x.shape[-1] // 2, rate, taps, edges.padding, name=f"upsample_{stage}")
            x, edges = layer(x, edges=edges), edges.upsampled(rate)
            x = self.refine(stage, x, edges, margin)
        # In float32: bfloat16's eight bits would be audible.
        x = AntiAliasedSnake(*self.snake_form, name="head_snake")(x.astype(jnp.float32), edges)
        head = Conv(1, OUTER_TAPS, padding=edges.padding, use_bias=self.head_bias, name="head")
        audio = head(x, edges=edges)[..., 0]
        return jnp.tanh(audio) if self.head_tanh else jnp.clip(audio, -1, 1)

    def __post_init__(self) -> None:
        require(
            self.activation in ACTIVATIONS,
            f"model.activation is {self.activation!r}. Use {' or '.join(ACTIVATIONS)}.",
        )
        super().__post_init__()

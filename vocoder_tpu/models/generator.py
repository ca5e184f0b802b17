"""The trunk that the GAN generators share: upsampling stages, each with its residual blocks."""

from typing import Any, ClassVar, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp

from vocoder_tpu.base.arrays import ceil_div
from vocoder_tpu.base.errors import require, require_positive
from vocoder_tpu.kernels.plain import Padding
from vocoder_tpu.layers.activations import LEAK
from vocoder_tpu.layers.blocks import ResidualBlock
from vocoder_tpu.layers.conv import Conv, Upsample
from vocoder_tpu.layers.edges import Edges
from vocoder_tpu.layers.streaming import advance_of
from vocoder_tpu.models.gan_model import GanModel
from vocoder_tpu.models.hop import require_hop
from vocoder_tpu.models.window import WholeClips, Window

OUTER_TAPS = 7  # Of the first and the last convolution.


class Generator(GanModel):
    width: int = 512  # Channels before the first stage. Each stage halves them.
    upsample_rates: tuple[int, ...] = (8, 8, 2, 2)
    upsample_kernels: tuple[int, ...] = (16, 16, 4, 4)
    block_kernels: tuple[int, ...] = (3, 7, 11)
    block_dilations: tuple[tuple[int, ...], ...] = ((1, 3, 5),) * 3
    block_depth: int = 2  # Convolutions in each residual branch.
    zero_padded: bool = False  # Otherwise no layer pads, and the mel brings real context.

    snake: ClassVar[bool] = False
    upsampling: ClassVar[Any] = Upsample
    block: ClassVar[Any] = ResidualBlock

    @property
    def head_rate(self) -> int:
        """Samples for each position of the last stage."""
        return 1

    @property
    def slice_context(self) -> int:
        return 0 if self.zero_padded else self.context_frames

    @property
    def reflects(self) -> bool:
        """Whether synthesis fills what lies beyond a clip by reflection, at every convolution."""
        return False

    @property
    def overhangs(self) -> list[int]:
        """For each stage, how many positions too many PyTorch's transposed convolution makes."""
        return [(taps - rate) % 2 for taps, rate in zip(self.upsample_kernels, self.upsample_rates)]

    @property
    def block_radii(self) -> list[int]:
        return [
            ResidualBlock.receptive_radius(taps, dilations, self.block_depth)
            for taps, dilations in zip(self.block_kernels, self.block_dilations)
        ]

    @nn.nowrap
    def margins(self, head_margin: int = 0, slack: int = 0) -> list[int]:
        """The context that the mel needs, then what each stage's blocks need, in its positions.

        The head needs `head_margin` positions, and the last upsampling gives `slack` to spare.
        """
        margins, needed = [], head_margin + OUTER_TAPS // 2
        for rate, taps in reversed(list(zip(self.upsample_rates, self.upsample_kernels))):
            margins.append(needed + max(self.block_radii))
            needed = ceil_div(margins[-1] + slack + self.upsampling.trim(rate, taps), rate)
            slack = 0
        return [needed + OUTER_TAPS // 2, *reversed(margins)]

    @nn.nowrap
    def slice_edges(self, mel: jax.Array) -> Edges:
        return Edges(mel.shape[1] - 2 * self.slice_context, "SAME" if self.zero_padded else "VALID")

    @nn.nowrap
    def window_edges(self, window: Window) -> Edges:
        size = window.mel.shape[1]
        # Far ends are brought near, so that counting them in samples cannot overflow.
        start, stop = -jnp.minimum(window.position, size), jnp.minimum(window.remaining, size)
        clip = (start[:, None], stop[:, None]) if self.zero_padded or self.reflects else None
        if isinstance(window, WholeClips):
            return Edges(size, "SAME", clip)
        size -= 2 * self.context_frames
        return Edges(size, "VALID", clip, self.reflects, advance_of(self, size, window.count))

    @nn.nowrap
    def padding_for(self, taps: int, edges: Edges) -> Literal["SAME", "VALID"] | Padding:
        return edges.padding

    @nn.nowrap
    def read_mel(self, mel: jax.Array, edges: Edges, conv: Conv, radius: int) -> jax.Array:
        # Padding comes before scaling, so that an export can fold the scaling into `conv`.
        mel = edges.mask(mel) if edges.padding == "SAME" else mel  # Clips may end before it does.
        return conv(self.standardize(edges.padded(mel, radius)))

    @nn.nowrap
    def stem(self, mel: jax.Array, edges: Edges) -> jax.Array:
        conv = Conv(self.width, OUTER_TAPS, padding="VALID", name="stem")
        return self.read_mel(mel, edges, conv, OUTER_TAPS // 2)

    @nn.nowrap
    def upsample(self, stage: int, x: jax.Array, edges: Edges) -> tuple[jax.Array, Edges]:
        rate, taps = self.upsample_rates[stage], self.upsample_kernels[stage]
        name = f"upsample_{stage}"
        layer = self.upsampling(x.shape[-1] // 2, rate, taps, edges.padding, name=name)
        return layer(x, LEAK, edges), edges.upsampled(rate)

    @nn.nowrap
    def refine(self, stage: int, x: jax.Array, edges: Edges, margin: int) -> jax.Array:
        """The mean of the stage's blocks, each given only the context that it needs."""
        spare = margin - max(self.block_radii)
        outputs = [
            self.block(taps, dilations, self.block_depth, self.snake, name=f"block_{stage}_{i}")(
                edges.narrow(x, spare + self.block_radii[i]), edges
            )
            for i, (taps, dilations) in enumerate(zip(self.block_kernels, self.block_dilations))
        ]
        return sum(outputs[1:], outputs[0]) / len(outputs)

    @nn.nowrap
    def head(self, x: jax.Array, edges: Edges, features: int) -> jax.Array:
        """In float32: bfloat16's eight bits would be audible."""
        conv = Conv(features, OUTER_TAPS, padding=self.padding_for(OUTER_TAPS, edges), name="head")
        return conv(x.astype(jnp.float32), 0.01, edges)

    def __post_init__(self) -> None:
        rates, kernels = self.upsample_rates, self.upsample_kernels
        require_positive(self, "upsample_rates", "block_kernels", "mel_std", prefix="model.")
        require_hop("model.upsample_rates", rates, self.mel_spec.hop_length, self.head_rate)
        require(
            len(kernels) == len(rates) and all(k >= rate for k, rate in zip(kernels, rates)),
            f"model.upsample_kernels is {kernels}, but each of model.upsample_rates {rates} needs "
            f"a kernel at least its size. Try {tuple(2 * rate for rate in rates)}.",
        )
        require(
            self.width >= 2 ** len(rates),
            f"model.width is {self.width}, and each stage halves it. The nearest that works is "
            f"{2 ** len(rates)}.",
        )
        require(
            all(taps % 2 for taps in self.block_kernels),
            f"model.block_kernels is {self.block_kernels}, but they must be odd. The nearest that "
            f"works is {tuple(taps | 1 for taps in self.block_kernels)}.",
        )
        require(
            len(self.block_dilations) == len(self.block_kernels) > 0
            and all(isinstance(d, tuple) and d and min(d) > 0 for d in self.block_dilations),
            "model.block_dilations needs a tuple of dilations for each of model.block_kernels.",
        )
        require(self.block_depth in (1, 2), "model.block_depth must be 1 or 2.")
        super().__post_init__()

"""CosyVoice 3's HiFT. Only the two layers that read the mel look ahead, by a few frames."""

from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from vocoder_tpu.base.errors import require
from vocoder_tpu.kernels.plain import Padding
from vocoder_tpu.layers.causal import CausalBlock, CausalEdges, CausalUpsample, causal_padding
from vocoder_tpu.layers.conv import Conv
from vocoder_tpu.layers.edges import Edges
from vocoder_tpu.models.base import MODELS
from vocoder_tpu.models.generator import OUTER_TAPS
from vocoder_tpu.models.hift.model import F0_LAYERS, Hift
from vocoder_tpu.models.hift.source import SourceKind
from vocoder_tpu.models.window import WholeClips, Window

STEM_LOOKAHEAD, F0_LOOKAHEAD = 4, 3


@MODELS.register("causal_hift")
class CausalHift(Hift):
    """Its margins are those of `CausalEdges`: half of the context, which all lies behind.

    The STFTs are centred, so a frame's last samples need the start of the next frame. A window
    therefore makes one frame more than is wanted.
    """

    upsampling: ClassVar[Any] = CausalUpsample
    block: ClassVar[Any] = CausalBlock

    @property
    def source_kind(self) -> SourceKind:
        """Interpolation would look ahead, so CosyVoice 3 takes the nearest frame's phase."""
        return "stepped" if self.interpolated_phase else "held"

    @property
    def stem_margin(self) -> int:
        """Of its output. `margins` allows for a centred stem, and this one needs no earlier mel."""
        return self.trunk_margins[0] - OUTER_TAPS // 2

    @property
    def f0_stem_margin(self) -> int:
        return self.source_context + F0_LAYERS - 1

    @property
    def context_frames(self) -> int:
        return max(2 * self.stem_margin, 2 * self.f0_stem_margin, self.lookahead_frames)

    @property
    def lookahead_frames(self) -> int:
        return 1 + max(STEM_LOOKAHEAD, F0_LOOKAHEAD)

    def render(self, carry: jax.Array, window: Window) -> tuple[jax.Array, jax.Array]:
        if isinstance(window, WholeClips):
            return super().render(carry, window)
        f0 = None if window.f0 is None else self.looking_ahead(window.f0, 0)
        carry, audio = super().render(carry, window._replace(f0=f0))
        return carry, audio[:, : audio.shape[1] - self.mel_spec.hop_length]

    @nn.nowrap
    def slice_edges(self, mel: jax.Array) -> Edges:
        return CausalEdges(mel.shape[1], "SAME")

    @nn.nowrap
    def window_edges(self, window: Window) -> Edges:
        edges = CausalEdges(**vars(super().window_edges(window)))
        return edges if isinstance(window, WholeClips) else edges.ahead(1)

    @nn.nowrap
    def looking_ahead(self, frames: jax.Array, count: int) -> jax.Array:
        """A window's frames, up to `count` beyond those that it makes."""
        return frames[:, : frames.shape[1] - self.context_frames + 1 + count]

    @nn.nowrap
    def read_ahead(self, mel: jax.Array, edges: Edges, conv: Conv, margin: int) -> jax.Array:
        """Applies an unpadded `conv` to each frame and those after it."""
        assert isinstance(conv.taps, int) and isinstance(edges, CausalEdges)
        count = conv.taps - 1
        if edges.padding == "SAME":
            return conv(self.standardize(jnp.pad(edges.mask(mel), [(0, 0), (0, count), (0, 0)])))
        edges = edges.ahead(count)
        mel = edges.narrow(self.looking_ahead(mel, count), margin)
        return conv(self.standardize(edges.mask(mel)))

    @nn.nowrap
    def stem(self, mel: jax.Array, edges: Edges) -> jax.Array:
        conv = Conv(self.width, STEM_LOOKAHEAD + 1, padding="VALID", name="stem")
        return self.read_ahead(mel, edges, conv, self.stem_margin)

    @nn.nowrap
    def f0_stem(self, mel: jax.Array, edges: Edges) -> jax.Array:
        conv = Conv(self.f0_width, F0_LOOKAHEAD + 1, padding="VALID", name="f0_0")
        return self.read_ahead(mel, edges, conv, self.f0_stem_margin)

    @nn.nowrap
    def padding_for(self, taps: int, edges: Edges) -> Padding:
        return causal_padding(edges.padding, taps)

    @nn.nowrap
    def source_padding(self, stride: int) -> Padding:
        return ((stride - 1, 0),)

    @nn.nowrap
    def reflect_one_more(self, x: jax.Array, edges: Edges) -> jax.Array:
        """In a window, the extra position is one of the context's."""
        return super().reflect_one_more(x, edges) if edges.padding == "SAME" else edges.mirror(x)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            2 * self.istft_size <= self.mel_spec.hop_length,
            f"model.istft_size is {self.istft_size}, but in a causal HiFT it must be at most half "
            f"of mel.hop_length, which is {self.mel_spec.hop_length}.",
        )

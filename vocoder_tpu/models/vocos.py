"""Vocos (Siuzdak, 2024): ConvNeXt blocks at the frame rate, and an inverse STFT.

The STFT has the mel's FFT size and hop, and centres its frames if the mel does.
"""

import math
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp

from vocoder_tpu.audio.stft import hann, overlap_add
from vocoder_tpu.base.arrays import Params, ceil_div
from vocoder_tpu.base.errors import require, require_positive
from vocoder_tpu.kernels.fourier import irfft
from vocoder_tpu.kernels.sine import phasor
from vocoder_tpu.layers.conv import Conv
from vocoder_tpu.layers.convnext import ScaledConvNextBlock
from vocoder_tpu.layers.dense import Dense
from vocoder_tpu.layers.edges import Edges
from vocoder_tpu.layers.streaming import advance_of
from vocoder_tpu.models.base import MODELS
from vocoder_tpu.models.gan_model import GanModel, Generated
from vocoder_tpu.models.window import Renderer, Window

TAPS = 7
MAX_MAGNITUDE = 100
LONG_WINDOWS = range(192, 481, 48)  # In frames.


@MODELS.register("vocos")
class Vocos(GanModel):
    width: int = 512
    hidden_width: int = 1536  # Inside a block.
    depth: int = 8

    @property
    def lead(self) -> int:
        """How many samples before its own audio a frame's window starts."""
        spec = self.mel_spec
        return (spec.fft_size - (0 if spec.centered else spec.hop_length)) // 2

    @property
    def overlap_frames(self) -> int:
        """How many frames on each side have windows that cover some of a frame's audio."""
        size, hop = self.mel_spec.fft_size, self.mel_spec.hop_length
        return ceil_div(max(self.lead, size - hop - self.lead), hop)

    @property
    def context_frames(self) -> int:
        return (1 + self.depth) * (TAPS // 2) + self.overlap_frames

    @property
    def slice_context(self) -> int:
        return 0

    def __call__(self, mel: jax.Array, keys: jax.Array | None = None) -> Generated:
        return Generated(self.decode(mel, Edges(mel.shape[1], "SAME")))

    def render(self, carry: tuple[()], window: Window) -> tuple[tuple[()], jax.Array]:
        clip = -window.position[:, None], window.remaining[:, None]
        size = window.mel.shape[1] - 2 * self.context_frames
        edges = Edges(size, "VALID", clip, advance=advance_of(self, size, window.count))
        return carry, self.decode(window.mel, edges)

    @nn.nowrap
    def choose_renderer(self, params: Params, in_jax: Callable[[], Renderer]) -> Renderer:
        """Its activations are small, and its context costs as much as wanted frames do."""
        renderer = in_jax()
        renderer.window_sizes += tuple(n for n in LONG_WINDOWS if n > renderer.window_sizes[-1])
        return renderer

    @nn.compact
    def decode(self, mel: jax.Array, edges: Edges) -> jax.Array:
        """(batch, frames, bands) -> (batch, edges.length * hop)."""
        stem = Conv(self.width, TAPS, padding="VALID", norm=None, name="stem")
        x = stem(self.standardize(edges.padded(mel, TAPS // 2)))
        x = nn.LayerNorm(name="stem_norm")(x.astype(jnp.float32))
        for i in range(self.depth):
            x = ScaledConvNextBlock(
                TAPS, self.hidden_width, 1 / self.depth, self.dtype, name=f"block_{i}"
            )(x, edges)
        # In float32: bfloat16's eight bits would be audible.
        x = Dense(self.mel_spec.fft_size + 2, name="head")(nn.LayerNorm(name="head_norm")(x))
        log_magnitude, phase = jnp.split(x, 2, axis=-1)
        magnitude = jnp.exp(jnp.minimum(log_magnitude, math.log(MAX_MAGNITUDE)))
        return self.join(irfft(*(magnitude * part for part in phasor(phase))), edges)

    @nn.nowrap
    def join(self, frames: jax.Array, edges: Edges) -> jax.Array:
        """Windows and adds the clip's frames, and divides by their windows' summed squares."""
        hop, window = self.mel_spec.hop_length, hann(self.mel_spec.fft_size)
        present = edges.mask(jnp.ones_like(frames[..., :1]))
        start = edges.origin(frames) * hop + self.lead
        audio, envelope = (
            overlap_add(present * x, hop)[:, start : start + edges.length * hop]
            for x in (frames * window, window**2)
        )
        return audio / jnp.maximum(envelope, 1e-11)

    def __post_init__(self) -> None:
        require_positive(self, "width", "hidden_width", "depth", "mel_std", prefix="model.")
        size, hop = self.mel_spec.fft_size, self.mel_spec.hop_length
        # With less overlap, a clip's last samples would lie under only the tail of one window.
        least = 2 * ceil_div((3 if self.mel_spec.centered else 2) * hop, 2)
        require(
            size % 2 == 0 and size >= least,
            f"mel.fft_size is {size}, but Vocos's inverse STFT needs an even one of at least "
            f"{least} for mel.hop_length {hop}. The nearest that works is "
            f"{max(size + size % 2, least)}.",
        )
        super().__post_init__()

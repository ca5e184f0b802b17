"""The HiFT generator (Li et al., 2023), as CosyVoice builds it."""

import math
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from vocoder_tpu.audio.stft import inverse_stft, pad_samples, stft
from vocoder_tpu.base.errors import require, require_positive
from vocoder_tpu.kernels.plain import Padding
from vocoder_tpu.layers.blocks import ResidualBlock
from vocoder_tpu.layers.conv import Conv
from vocoder_tpu.layers.edges import Edges
from vocoder_tpu.models.base import MODELS
from vocoder_tpu.models.gan_model import Generated, GraphInput, Recording
from vocoder_tpu.models.generator import Generator
from vocoder_tpu.models.hift.source import (
    HARMONICS,
    NOISE_OF,
    SourceKind,
    SourceNoise,
    draw_noise,
    frame_ticks,
    harmonics,
)
from vocoder_tpu.models.window import Window

F0_LAYERS = 5  # Of three taps, so each looks one frame further.
MAX_MAGNITUDE = 100.0
AUDIO_LIMIT = 0.99


@MODELS.register("hift")
class Hift(Generator):
    upsample_rates: tuple[int, ...] = (8, 8)
    upsample_kernels: tuple[int, ...] = (16, 16)
    zero_padded: bool = True
    source_kernels: tuple[int, ...] = (7, 11)
    source_dilations: tuple[int, ...] = (1, 3, 5)
    interpolated_phase: bool = False  # CosyVoice 2's source. The first holds F0 for each frame.
    istft_size: int = 16
    istft_hop: int = 4
    f0_width: int = 512
    f0_scale: float = 1.0  # Hz for each unit of the predictor's output.
    source_scale: float = 1.0  # Of the source's spectra. A louder one is heeded sooner.

    snake: ClassVar[bool] = True
    controls: ClassVar[tuple[str, ...]] = ("f0",)

    @property
    def head_rate(self) -> int:
        return self.istft_hop

    @property
    def source_kind(self) -> SourceKind:
        return "interpolated" if self.interpolated_phase else "held"

    @property
    def trunk_margins(self) -> list[int]:
        return self.margins(head_margin=self.istft_size // self.istft_hop // 2, slack=1)

    @property
    def source_margins(self) -> list[int]:
        return [
            margin + ResidualBlock.receptive_radius(taps, self.source_dilations)
            for margin, taps in zip(self.trunk_margins[1:], self.source_kernels)
        ]

    @property
    def source_context(self) -> int:
        """Frames of F0 on each side that the audio depends on."""
        # A strided convolution reaches a position further, and the STFT half its size more.
        samples = self.istft_size // 2 + max(
            (margin + 1) * self.istft_hop * math.prod(self.upsample_rates[stage + 1 :])
            for stage, margin in enumerate(self.source_margins)
        )
        interpolated = self.source_kind == "interpolated"
        return math.ceil(samples / self.mel_spec.hop_length + interpolated / 2)

    @property
    def context_frames(self) -> int:
        return max(self.trunk_margins[0], self.source_context + F0_LAYERS)

    @property
    def pads_itself(self) -> bool:
        return True

    def __call__(self, mel: jax.Array, keys: jax.Array) -> Generated:
        start = jnp.zeros(len(mel), jnp.int32)
        noise = self.noise(keys, start, mel.shape[1])
        return self.generate(mel, noise, start, self.slice_edges(mel))

    @nn.compact
    def teacher_forced(self, mel: jax.Array, keys: jax.Array, recording: Recording) -> Generated:
        """The source takes the recording's F0 and phase, so the audio learns to follow it."""
        assert recording.f0 is not None
        start, edges = jnp.zeros(len(mel), jnp.int32), self.slice_edges(mel)
        noise = self.noise(keys, start, mel.shape[1])
        source = self.excite(recording.f0, noise, start, edges, recording.audio)
        return Generated(self.decode(mel, source, edges), self.predict_f0(mel, edges))

    @nn.nowrap
    def initial_carry(self, batch: int) -> jax.Array:
        """The phase of the source before the window's first frame of F0."""
        return jnp.zeros(batch, jnp.int32)

    def render(self, carry: jax.Array, window: Window) -> tuple[jax.Array, jax.Array]:
        edges = self.window_edges(window)
        sourced = edges.narrow(window.mel, self.source_context)  # For its layout, which is F0's.
        frames = sourced.shape[1]
        noise = self.noise(window.keys, window.position - edges.origin(sourced), frames)
        audio, f0, _ = self.generate(window.mel, noise, carry, edges, window.f0)
        assert f0 is not None
        passed = jnp.arange(frames) < window.count[:, None]
        return carry + jnp.sum(frame_ticks(f0, self.mel_spec), axis=1, where=passed), audio

    @property
    def graph_inputs(self) -> dict[str, GraphInput]:
        overtones = (0.0,) + (1.0,) * (HARMONICS - 1)
        noise = NOISE_OF[self.source_kind]
        return {
            "f0": GraphInput(True, (), "minus_one"),
            "noise": GraphInput(True, (self.mel_spec.hop_length, HARMONICS), noise),
            "start_phase": GraphInput(False, (HARMONICS,), "uniform", overtones),
        }

    def whole_clips(self, mel: jax.Array, inputs: dict[str, jax.Array]) -> jax.Array:
        """Where `f0` is negative, the predicted one takes its place."""
        batch, frames, hop, _ = inputs["noise"].shape
        f0 = jnp.where(inputs["f0"] < 0, self.pitch(mel), inputs["f0"])
        samples = inputs["noise"].reshape(batch, frames * hop, HARMONICS)
        noise, start = SourceNoise(samples, inputs["start_phase"]), jnp.zeros(batch, jnp.int32)
        return self.generate(mel, noise, start, self.slice_edges(mel), f0).audio

    @nn.compact
    def generate(
        self,
        mel: jax.Array,
        noise: SourceNoise,
        start_ticks: jax.Array,
        edges: Edges,
        f0: jax.Array | None = None,
    ) -> Generated:
        """Returns the audio, and the F0 that drove it: the predicted one, unless one is given."""
        f0 = self.predict_f0(mel, edges) if f0 is None else f0
        f0 = edges.mask(edges.narrow(f0, self.source_context))
        source = self.excite(jax.lax.stop_gradient(f0), noise, start_ticks, edges)
        return Generated(self.decode(mel, source, edges), f0)

    @nn.compact
    def pitch(self, mel: jax.Array) -> jax.Array:
        """The F0 of whole clips, without their audio."""
        return self.predict_f0(mel, self.slice_edges(mel))

    @nn.nowrap
    def stem(self, mel: jax.Array, edges: Edges) -> jax.Array:
        return super().stem(edges.narrow(mel, self.trunk_margins[0]), edges)

    @nn.nowrap
    def f0_stem(self, mel: jax.Array, edges: Edges) -> jax.Array:
        return self.read_mel(mel, edges, Conv(self.f0_width, 3, padding="VALID", name="f0_0"), 1)

    @nn.nowrap
    def predict_f0(self, mel: jax.Array, edges: Edges) -> jax.Array:
        x = self.f0_stem(mel, edges)
        for layer in range(1, F0_LAYERS):
            conv = Conv(self.f0_width, 3, padding=self.padding_for(3, edges), name=f"f0_{layer}")
            x = conv(edges.mask(nn.elu(x)))
        hz = Conv(1, 1, norm=None, name="f0_head")(nn.elu(x.astype(jnp.float32)))
        return self.f0_scale * jnp.abs(hz[..., 0])

    @nn.nowrap
    def noise(self, keys: jax.Array, first_frame: jax.Array, frames: int) -> SourceNoise:
        return draw_noise(keys, first_frame, frames, self.mel_spec.hop_length, self.source_kind)

    @nn.nowrap
    def excite(
        self,
        f0: jax.Array,
        noise: SourceNoise,
        start_ticks: jax.Array,
        edges: Edges,
        recording: jax.Array | None = None,
    ) -> jax.Array:
        """(batch, frames) Hz -> the source, (batch, frames * hop)."""
        waves = harmonics(f0, noise, start_ticks, self.mel_spec, self.source_kind, edges, recording)
        return jnp.tanh(Conv(1, 1, norm=None, name="source_mix")(waves))[..., 0]

    @nn.nowrap
    def decode(self, mel: jax.Array, source: jax.Array, edges: Edges) -> jax.Array:
        audio_edges = edges.upsampled(self.mel_spec.hop_length)
        # A centred STFT has one frame more than it has hops.
        stft_edges = edges.upsampled(math.prod(self.upsample_rates), extra=1)
        source = pad_samples(audio_edges.mirror(source), self.istft_size // 2, "reflect")
        spectra = stft_edges.mask(stft(source, self.istft_size, self.istft_hop, self.istft_size))

        x = self.stem(mel, edges)
        for stage, margin in enumerate(self.trunk_margins[1:]):
            x, edges = self.upsample(stage, x, edges)
            if stage == len(self.upsample_rates) - 1:
                x, edges = self.reflect_one_more(x, edges), stft_edges
            x = edges.narrow(x, margin) + self.source_branch(stage, spectra, x.shape[-1], edges)
            x = self.refine(stage, x, edges, margin)

        log_magnitude, angle = jnp.split(self.head(x, edges, self.istft_size + 2), 2, axis=-1)
        magnitude = jnp.exp(jnp.minimum(log_magnitude, math.log(MAX_MAGNITUDE)))
        phase = jnp.sin(angle)
        spectrum = jnp.concatenate([magnitude * jnp.cos(phase), magnitude * jnp.sin(phase)], -1)
        audio = inverse_stft(spectrum, edges.mask(jnp.ones_like(phase[..., :1])), self.istft_hop)
        audio = audio[:, self.istft_size // 2 : audio.shape[1] - self.istft_size // 2]
        return jnp.clip(audio_edges.narrow(audio, 0), -AUDIO_LIMIT, AUDIO_LIMIT)

    @nn.nowrap
    def reflect_one_more(self, x: jax.Array, edges: Edges) -> jax.Array:
        """Puts a copy of the clip's second position before its first."""
        if edges.padding == "SAME":
            return jnp.concatenate([x[:, 1:2], x], axis=1)
        return edges.mirror(x)[:, :-1]

    @nn.nowrap
    def source_padding(self, stride: int) -> Padding:
        return ((stride // 2, stride // 2),)

    @nn.nowrap
    def source_branch(
        self, stage: int, spectra: jax.Array, features: int, edges: Edges
    ) -> jax.Array:
        """Brings the source's spectra to a stage's rate and width."""
        stride = math.prod(self.upsample_rates[stage + 1 :])
        x = Conv(
            features,
            taps=2 * stride if stride > 1 else 1,
            stride=stride,
            padding=self.source_padding(stride),
            norm=None,
            name=f"source_down_{stage}",
        )((self.source_scale * spectra).astype(self.dtype))
        block = self.block(
            self.source_kernels[stage],
            self.source_dilations,
            snake=True,
            name=f"source_block_{stage}",
        )
        return block(edges.narrow(x, self.source_margins[stage]), edges)

    def __post_init__(self) -> None:
        sizes = (
            "source_kernels",
            "source_dilations",
            "istft_hop",
            "f0_width",
            "f0_scale",
            "source_scale",
        )
        require_positive(self, *sizes, prefix="model.")
        super().__post_init__()
        stages = len(self.upsample_rates)
        require(self.zero_padded, "HiFT is always zero-padded. Set model.zero_padded=True.")
        require(min(self.upsample_rates) > 1, "Each of model.upsample_rates must be 2 or more.")
        require(
            len(self.source_kernels) == stages and all(k % 2 for k in self.source_kernels),
            f"model.source_kernels is {self.source_kernels}, but it needs an odd kernel for each "
            f"of model.upsample_rates. Try {(7,) * (stages - 1) + (11,)}.",
        )
        require(
            0 < self.istft_size <= self.mel_spec.hop_length
            and self.istft_size % (2 * self.istft_hop) == 0,
            f"model.istft_size is {self.istft_size}, but it must be an even multiple of "
            f"model.istft_hop, within mel.hop_length. Try {4 * self.istft_hop}.",
        )

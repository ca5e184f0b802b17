"""WaveGRU: a conditioning network, and a GRU that predicts each mu-law code from the last."""

import functools
import math
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from vocoder_tpu.audio import mu_law
from vocoder_tpu.base.arrays import Params, ceil_div, crop
from vocoder_tpu.base.errors import require, require_positive
from vocoder_tpu.layers.conv import Conv, RepeatConv, declare_kernel
from vocoder_tpu.layers.dense import dense
from vocoder_tpu.models.base import MODELS, VocoderModel
from vocoder_tpu.models.hop import require_hop
from vocoder_tpu.models.wavegru import initializers, scan
from vocoder_tpu.models.window import Renderer, Window, frame_keys


class Conditioner(nn.Module):
    """(batch, frames, bands) -> (batch, positions, width). No layer pads."""

    width: int
    dilations: tuple[int, ...]
    rates: tuple[int, ...]

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        conv = functools.partial(Conv, self.width, padding="VALID", norm=None, use_bias=False)
        norm = functools.partial(nn.LayerNorm, epsilon=1e-5, dtype=x.dtype)
        x = norm(name="stem_norm")(conv(1, name="stem")(x))
        for i, dilation in enumerate(self.dilations):
            y = conv(3, dilation=dilation, name=f"dilated_{i}")(x)
            y = conv(1, name=f"mix_{i}")(nn.relu(norm(name=f"dilated_norm_{i}")(y)))
            x = crop(x, y.shape[1]) + nn.relu(norm(name=f"mix_norm_{i}")(y))
        for i, rate in enumerate(self.rates):
            x = RepeatConv(self.width, rate, name=f"upsample_{i}")(x)
            x = nn.relu(norm(name=f"upsample_norm_{i}")(x))
        return x


class Affine(nn.Module):
    """Holds a kernel and a bias, for the scans to use."""

    inputs: int
    outputs: int
    bias_init: Callable[..., jax.Array] = nn.initializers.zeros

    def setup(self) -> None:
        self.kernel = declare_kernel(self, (self.inputs, self.outputs), None)
        self.bias = self.param("bias", self.bias_init, (self.outputs,))


class SamplerCarry(NamedTuple):
    state: jax.Array  # (batch, rnn_dim)
    code: jax.Array  # (batch,)
    sample: jax.Array  # (batch,): the last output, for de-emphasis.


@MODELS.register("wavegru")
class WaveGru(VocoderModel):
    rnn_dim: int = 512  # Also the width of the conditioning.
    embed_dim: int = 32
    dilations: tuple[int, ...] = (1, 2, 4, 8, 16)
    upsample_rates: tuple[int, ...] = (5, 4, 3, 5)  # The last is a plain repeat.
    informed_init: bool = False  # It starts from `initializers`, and not from noise and zeros.

    task: ClassVar[str] = "autoregressive"
    controls: ClassVar[tuple[str, ...]] = ("temperature",)
    pruned_layers: ClassVar[tuple[str, ...]] = ("update", "reset", "candidate", "hidden", "logits")

    @property
    def slice_context(self) -> int:
        """Frames that the dilated convolutions use up on each side."""
        return sum(self.dilations)

    @property
    def trimmed_samples(self) -> int:
        """Samples that upsampling then uses up, on both sides together."""
        rates = self.upsample_rates
        return sum((2 * rates[i] - 1) * math.prod(rates[i + 1 :]) for i in range(len(rates) - 1))

    @property
    def first_sample(self) -> int:
        """The sample of a slice that the first conditioned step predicts."""
        repeat = self.upsample_rates[-1]
        return self.trimmed_samples // repeat // 2 * repeat

    @property
    def context_frames(self) -> int:
        tail = self.trimmed_samples - self.first_sample
        return self.slice_context + ceil_div(tail, self.mel_spec.hop_length)

    @property
    def input_splits(self) -> dict[str, tuple[int, ...]]:
        """The rows of the cell's kernels at which the conditioning and the state begin."""
        rows = self.embed_dim, self.embed_dim + self.rnn_dim
        return dict.fromkeys(("update", "reset", "candidate"), rows)

    def setup(self) -> None:
        width = self.rnn_dim
        self.conditioner = Conditioner(width, self.dilations, self.upsample_rates[:-1])
        embedding, update, reset = (
            (initializers.ordered_embedding, initializers.chrono_bias, nn.initializers.ones)
            if self.informed_init
            else (nn.initializers.normal(1.0), nn.initializers.zeros, nn.initializers.zeros)
        )
        self.embedding = self.param("embedding", embedding, (mu_law.NUM_CODES, self.embed_dim))
        # The cell's rows take the embedding, the conditioning and the state, in that order.
        self.update = Affine(self.embed_dim + 2 * width, width, update)
        self.reset = Affine(self.embed_dim + 2 * width, width, reset)
        self.candidate = Affine(self.embed_dim + 2 * width, width)
        self.hidden = Affine(width, width)
        self.logits = Affine(width, mu_law.NUM_CODES)

    def cell_rows(self, start: int, count: int) -> jax.Array:
        layers = (self.update, self.reset, self.candidate)
        return jnp.concatenate([layer.kernel[start : start + count] for layer in layers], axis=1)

    def cell_weights(self) -> scan.CellWeights:
        on_state = self.cell_rows(self.embed_dim + self.rnn_dim, self.rnn_dim).astype(self.dtype)
        return scan.CellWeights(
            dense(self.embedding, self.cell_rows(0, self.embed_dim), self.dtype),
            scan.Recurrent(*jnp.split(on_state, [2 * self.rnn_dim], axis=1)),
            self.hidden.kernel,
            self.hidden.bias,
            self.logits.kernel,
            self.logits.bias,
        )

    def condition(self, mel: jax.Array) -> jax.Array:
        """(batch, groups, rnn_dim), where a group is `upsample_rates[-1]` samples."""
        return self.conditioner(self.standardize(mel))

    def mel_drives(self, conditioning: jax.Array) -> jax.Array:
        """(batch, groups, rnn_dim) -> (groups, batch, 3 * rnn_dim)."""
        bias = jnp.concatenate([self.update.bias, self.reset.bias, self.candidate.bias])
        kernel = self.cell_rows(self.embed_dim, self.rnn_dim)
        return dense(conditioning.swapaxes(0, 1), kernel, self.dtype) + bias

    def __call__(
        self, mel: jax.Array, codes: jax.Array, heard: jax.Array | None = None
    ) -> tuple[jax.Array, jax.Array]:
        """Teacher forcing. Returns (steps, batch, codes) logits, and the codes that they predict.

        `mel` has `slice_context` more frames on each side than `codes` covers. The model is fed
        `heard`, if that is given, in place of the true codes.
        """
        of_mel = self.mel_drives(self.condition(mel))
        steps = len(of_mel) * self.upsample_rates[-1]
        heard = (codes if heard is None else heard)[:, self.first_sample - 1 :][:, :steps].T
        embedded, on_embedded = self.embedding[heard], self.cell_rows(0, self.embed_dim)
        drives = scan.Drives(of_mel, embedded, on_embedded)
        weights = self.cell_weights()
        logits = weights.logits(scan.unroll(weights.recurrent, drives))
        return logits, codes[:, self.first_sample :][:, :steps].T

    @nn.nowrap
    def initial_carry(self, batch: int) -> SamplerCarry:
        code = jnp.full(batch, mu_law.START_CODE, jnp.int32)
        return SamplerCarry(jnp.zeros((batch, self.rnn_dim)), code, jnp.zeros(batch))

    def window_inputs(self, window: Window) -> tuple[jax.Array, jax.Array]:
        """The (batch, groups, rnn_dim) conditioning and (batch, samples) noise of a window."""
        hop, repeat = self.mel_spec.hop_length, self.upsample_rates[-1]
        frames = window.mel.shape[1] - 2 * self.context_frames
        start = ((self.context_frames - self.slice_context) * hop - self.first_sample) // repeat
        conditioning = self.condition(window.mel)[:, start : start + frames * hop // repeat]
        draw = jax.vmap(jax.vmap(lambda key: jax.random.uniform(key, (hop,))))
        noise = draw(frame_keys(window.keys, window.position, frames))
        return conditioning, noise.reshape(noise.shape[0], -1)

    def render(self, carry: SamplerCarry, window: Window) -> tuple[SamplerCarry, jax.Array]:
        conditioning, noise = self.window_inputs(window)
        batch, repeat = noise.shape[0], self.upsample_rates[-1]
        states, codes, _ = scan.sample(
            self.cell_weights(),
            carry.state,
            carry.code,
            self.mel_drives(conditioning),
            noise.T.reshape(-1, repeat, batch),
            functools.partial(scan.draw_code, temperature=window.temperature),
        )
        codes = codes.reshape(-1, batch)

        def de_emphasize(previous: jax.Array, value: jax.Array) -> tuple[jax.Array, jax.Array]:
            return (value + mu_law.PRE_EMPHASIS * previous,) * 2

        audio = jax.lax.scan(de_emphasize, carry.sample, jnp.asarray(mu_law.CODE_VALUES)[codes])[1]
        last, clips = window.count * self.mel_spec.hop_length - 1, jnp.arange(batch)
        carry = SamplerCarry(states[last // repeat, clips], codes[last, clips], audio[last, clips])
        return carry, jnp.clip(audio.T, -1, 1)

    @nn.nowrap
    def choose_renderer(self, params: Params, in_jax: Callable[[], Renderer]) -> Renderer:
        if jax.default_backend() != "cpu":
            return in_jax()
        # Imported late, so that nothing else waits for Numba.
        from vocoder_tpu.models.wavegru.sparse_renderer import SparseRenderer

        return SparseRenderer(self, self.upsample_rates[-1], params)

    def __post_init__(self) -> None:
        sizes = ("rnn_dim", "embed_dim", "dilations", "upsample_rates", "mel_std")
        require_positive(self, *sizes, prefix="model.")
        require_hop("model.upsample_rates", self.upsample_rates, self.mel_spec.hop_length)
        require(
            len(self.upsample_rates) > 1 and min(self.upsample_rates) > 1,
            "model.upsample_rates needs two or more rates, each of 2 or more.",
        )
        super().__post_init__()

"""The generator. No stage pads: each uses up frames of context, and all stay centred.

1. The mel is restored, and a small network at the frame rate predicts F0 and two filters.
2. A pulse train at that F0, and noise, go through those filters (after Liu et al., 2020).
3. Mel projections pull the result towards the restored mel.
4. A postfilter corrects it on shorter frames.
"""

from typing import ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from vocoder_tpu.base.arrays import crop
from vocoder_tpu.base.errors import require, require_positive
from vocoder_tpu.layers.convnext import ConvNextBlock, shifted
from vocoder_tpu.layers.dense import Dense
from vocoder_tpu.models.base import MODELS
from vocoder_tpu.models.gan_model import GanModel, Generated, GraphInput, Recording
from vocoder_tpu.models.source_filter import bands, filters, pitch, restoration, source
from vocoder_tpu.models.source_filter.frames import OVERLAP, overlap_add, stft
from vocoder_tpu.models.source_filter.postfilter import Postfilter, standardized
from vocoder_tpu.models.source_filter.projection import Projections, projection_radius
from vocoder_tpu.models.window import Window

STEM_TAPS = 3
BRANCH_SCALE = 0.3
TIME_KNOTS = 4  # Gains on each source within a hop.
STFT_RADIUS = OVERLAP // 2
SAME_PITCH = 0.03  # A given F0 this far from the mel's own, as a log ratio, counts as another.
ENVELOPE_WIDTH = 0.6  # Times F0: a Gaussian this wide leaves nothing of the harmonics.


class Prediction(NamedTuple):
    """What the network makes of each frame."""

    bands: jax.Array  # The restored mel, as natural logs of magnitudes.
    hidden: jax.Array
    pitch_logits: jax.Array


def held(x: jax.Array, frames: int) -> jax.Array:
    """With the first and the last frame repeated."""
    return jnp.concatenate([*[x[:, :1]] * frames, x, *[x[:, -1:]] * frames], axis=1)


@MODELS.register("source_filter")
class SourceFilter(GanModel):
    width: int = 512
    block_kernels: tuple[int, ...] = (3, 3, 3, 1, 1, 1, 1, 1)
    projections: int = 12
    training_projections: int = 3  # Fewer make a step cheaper, and ask more of the filters.

    controls: ClassVar[tuple[str, ...]] = ("f0",)
    own_losses: ClassVar[tuple[str, ...]] = ("pitch", "restoration")

    @property
    def network_radius(self) -> int:
        return restoration.RADIUS + sum(taps // 2 for taps in (STEM_TAPS, *self.block_kernels))

    @nn.nowrap
    def source_radius(self, projections: int) -> int:
        """The frames of F0 and noise on each side that a frame's audio depends on."""
        to_audio = 3 + self.mel_spec.centered  # Overlap-add, and the postfilter.
        return STFT_RADIUS + projection_radius(projections) + to_audio

    @property
    def context_frames(self) -> int:
        return self.network_radius + self.source_radius(self.projections)

    @property
    def slice_context(self) -> int:
        return self.network_radius + self.source_radius(self.training_projections)

    def setup(self) -> None:
        self.restoration = restoration.Restoration()
        self.stem = Dense(self.width, self.dtype)
        self.blocks = [ConvNextBlock(k, 2, BRANCH_SCALE, self.dtype) for k in self.block_kernels]
        self.norm = nn.LayerNorm()
        # The heads are float32: bfloat16's eight bits would be audible.
        self.pitch_head = Dense(pitch.LOGITS)
        self.time_head = Dense(2 * TIME_KNOTS, starts_at_zero=True)
        self.band_head = Dense(self.mel_spec.bands, starts_at_zero=True)
        self.curve_head = Dense(filters.CURVES * filters.KNOTS, starts_at_zero=True)
        self.project = Projections(self.mel_spec)
        self.postfilter = Postfilter(self.width, self.mel_spec, self.dtype)

    def __call__(self, mel: jax.Array, keys: jax.Array) -> Generated:
        return self.on_slices(self.predict(mel), keys, None)

    def teacher_forced(self, mel: jax.Array, keys: jax.Array, recording: Recording) -> Generated:
        """The pulses keep step with the recording's, at the predicted F0."""
        assert recording.f0 is not None
        predicted, spec, frames = self.predict(mel), self.mel_spec, recording.f0.shape[1]
        lead = 0 if spec.centered else spec.hop_length // 2  # Before the first frame's centre.
        margin = self.source_radius(self.training_projections) * spec.hop_length - lead
        audio = jnp.pad(recording.audio, [(0, 0), (margin, margin + 2 * lead - spec.hop_length)])
        # The recording's own mel, where the slice holds all of a frame's window.
        hops = crop(audio.reshape(len(mel), -1, spec.hop_length), max(frames - 1, OVERLAP))
        true_bands = bands.log_bands(stft(hops, spec.fft_size), spec)
        error = crop(predicted.bands, true_bands.shape[1]) - true_bands
        losses = {
            "pitch": pitch.pitch_loss(crop(predicted.pitch_logits, frames), recording.f0),
            "restoration": jnp.abs(error).mean(axis=(1, 2)),
        }
        return self.on_slices(predicted, keys, audio)._replace(losses=losses)

    def on_slices(
        self, predicted: Prediction, keys: jax.Array, recording: jax.Array | None
    ) -> Generated:
        batch, frames, _ = predicted.bands.shape
        start = jnp.zeros(batch, jnp.int32)
        noise = source.draw_noise(keys, start, frames, self.mel_spec.hop_length)
        audio, _ = self.synthesize(
            predicted, noise, start, self.training_projections, None, recording
        )
        f0, voiced = pitch.decode_pitch(predicted.pitch_logits)
        return Generated(audio, crop(f0 * voiced, audio.shape[1] // self.mel_spec.hop_length))

    @nn.nowrap
    def initial_carry(self, batch: int) -> jax.Array:
        """The phase of the pulses at the window's first frame of F0."""
        return jnp.zeros(batch, jnp.int32)

    def render(self, carry: jax.Array, window: Window) -> tuple[jax.Array, jax.Array]:
        """Beyond a clip's ends, its outer frames are held: silence would drag them down."""
        size, context, spec = window.mel.shape[1], self.context_frames, self.mel_spec
        first = context - jnp.minimum(window.position, context)
        last = context + jnp.clip(window.remaining, 1, size) - 1
        places = jnp.clip(jnp.arange(size), first[:, None], last[:, None])

        def in_clip(x: jax.Array) -> jax.Array:
            return jax.vmap(lambda row, at: row.take(at, axis=0, mode="clip"))(x, places)

        predicted = self.predict(in_clip(window.mel))
        frames = predicted.bands.shape[1]
        noise = source.draw_noise(window.keys, window.position - context, size, spec.hop_length)
        given = None if window.f0 is None else crop(in_clip(window.f0), frames)
        audio, f0 = self.synthesize(
            predicted, crop(in_clip(noise), frames), carry, self.projections, given
        )
        passed = jnp.arange(frames - 1) < window.count[:, None]
        carry += jnp.sum(source.hop_ticks(f0, spec), axis=1, where=passed)
        return carry, jnp.clip(audio, -1, 1)

    @property
    def graph_inputs(self) -> dict[str, GraphInput]:
        noise = GraphInput(True, (self.mel_spec.hop_length,), "uniform")
        return {"f0": GraphInput(True, (), "minus_one"), "noise": noise}

    def whole_clips(self, mel: jax.Array, inputs: dict[str, jax.Array]) -> jax.Array:
        """Where `f0` is negative, the predicted one takes its place."""
        predicted = self.predict(held(mel, self.context_frames))
        noise, given = (
            held(inputs[name], self.source_radius(self.projections)) for name in ("noise", "f0")
        )
        start = jnp.zeros(mel.shape[0], jnp.int32)
        return jnp.clip(self.synthesize(predicted, noise, start, self.projections, given)[0], -1, 1)

    def pitch(self, mel: jax.Array) -> jax.Array:
        """The F0 of whole clips, without their audio. It is 0 where unvoiced."""
        f0, voiced = pitch.decode_pitch(self.predict(held(mel, self.network_radius)).pitch_logits)
        return f0 * voiced

    def predict(self, mel: jax.Array) -> Prediction:
        spec = self.mel_spec
        restored = self.restoration(spec.to_log_magnitude(jnp.maximum(mel, spec.band_floors)))
        x = self.stem(jnp.concatenate(shifted(standardized(restored), STEM_TAPS), axis=-1))
        for block in self.blocks:
            x = block(x)
        hidden = self.norm(x)
        return Prediction(crop(restored, hidden.shape[1]), hidden, self.pitch_head(hidden))

    def synthesize(
        self,
        predicted: Prediction,
        noise: jax.Array,
        start_ticks: jax.Array,
        projections: int,
        given_f0: jax.Array | None = None,
        recording: jax.Array | None = None,
    ) -> tuple[jax.Array, jax.Array]:
        """The audio, and the F0 of its pulses in every frame."""
        spec, (wanted, hidden, _) = self.mel_spec, predicted
        f0, voiced = pitch.decode_pitch(predicted.pitch_logits)
        changed, smoothing = jnp.zeros_like(f0), None
        if given_f0 is not None:
            # The mel holds harmonics at its own pitch. At another, only its envelope is wanted.
            own, f0 = f0, jnp.where(given_f0 > 0, jnp.maximum(given_f0, source.LOWEST_HZ), f0)
            whispered = (given_f0 == 0) & voiced
            changed = jnp.minimum(jnp.abs(jnp.log(f0 / own)) / SAME_PITCH + whispered, 1)
            smoothing = bands.smoothing_over(ENVELOPE_WIDTH * changed * jnp.maximum(f0, own), spec)

        gains, frames = self.time_head(hidden), hidden.shape[1] - 2 * STFT_RADIUS
        pulses = source.pulse_train(f0, start_ticks, spec, recording)
        hiss = (noise[:, :-1] - 0.5) * 12**0.5  # At a power of 1.
        of_pulses = stft(source.shaped_in_time(pulses, gains[..., :TIME_KNOTS]), spec.fft_size)
        of_hiss = stft(source.shaped_in_time(hiss, gains[..., TIME_KNOTS:]), spec.fft_size)

        # The filters start at whatever gives the pulses the mel's envelope.
        band_gains = bands.envelope(crop(wanted, frames)) - bands.envelope(
            bands.log_bands(of_pulses, spec)
        )
        band_gains += self.band_head(crop(hidden, frames))
        if smoothing is not None:
            smoothing, sounding = crop(smoothing, frames), ~crop(whispered, frames)[..., None]
            of_pulses = of_pulses[0] * sounding, of_pulses[1] * sounding
        curves = self.curve_head(crop(hidden, frames))
        spectrum = filters.filter_sources(
            of_pulses, of_hiss, bands.smoothed(band_gains, smoothing), curves, spec
        )

        hops = overlap_add(
            self.project(spectrum, wanted, hidden, projections, smoothing, 1 - changed)
        )
        features = jnp.concatenate([hidden, standardized(wanted)], axis=-1)
        audio = self.postfilter(hops, features, 1 - changed)
        if spec.centered:  # A frame's audio starts at its centre, and not half a hop before.
            audio = audio[:, 3 * spec.hop_length // 2 : -spec.hop_length // 2]
        return audio, f0

    def __post_init__(self) -> None:
        require_positive(self, "width", "block_kernels", prefix="model.")
        hop, window = self.mel_spec.hop_length, self.mel_spec.window_length
        require(
            window == OVERLAP * hop and hop % 2 == 0 and self.mel_spec.fft_size % 2 == 0,
            f"mel.window_length is {window} and mel.hop_length {hop}, but this model needs an even "
            f"hop and FFT, and a window of {OVERLAP} hops. The nearest that works is "
            f"mel.hop_length={hop + hop % 2} with mel.window_length={OVERLAP * (hop + hop % 2)}.",
        )
        require(
            all(taps % 2 for taps in self.block_kernels),
            f"model.block_kernels is {self.block_kernels}, but they must be odd. The nearest that "
            f"works is {tuple(taps | 1 for taps in self.block_kernels)}.",
        )
        require(
            1 <= self.training_projections <= self.projections,
            "model.training_projections must lie from 1 up to model.projections.",
        )
        require(
            (self.mel_mean, self.mel_std) == (0, 1),
            "This model scales its own input. Leave model.mel_mean at 0 and model.mel_std at 1.",
        )
        super().__post_init__()

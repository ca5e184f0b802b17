"""The Python interface to a trained model."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from vocoder_tpu.audio.mel import log_mel_in_pieces
from vocoder_tpu.audio.samples import UnusableAudio, resample, to_mono
from vocoder_tpu.base.arrays import Params
from vocoder_tpu.base.errors import Refusal, require
from vocoder_tpu.inference.arguments import MelArguments, as_numpy, f0_curve
from vocoder_tpu.inference.forks import require_unforked
from vocoder_tpu.inference.pitch import predict_pitch, transposed
from vocoder_tpu.inference.renderer import choose_renderer, render_clips
from vocoder_tpu.inference.windows import SHORT_CHUNK, Cursor, Frames
from vocoder_tpu.models.base import MODELS, VocoderModel

MAX_CHANNELS = 8
MAX_SEMITONES = 24


class Vocoder:
    """Turns (frames, bands) mels into `frames * hop_length` float32 samples.

    `seed` fixes a model's noise or random draws. `f0`, a value in Hz for each frame with 0 where
    unvoiced, replaces a predicted pitch, and `semitones` moves either. `temperature` scales an
    autoregressive model's logits. `model.controls` says whether a model takes `f0` or
    `temperature`. `mel_format` names the definition to convert a mel from, and `mel_layout`
    settles which axis of a square tensor is time.
    """

    def __init__(self, model: VocoderModel, params: Params) -> None:
        """`params` have their norms folded."""
        require_unforked()
        self.model, self.params = model, params
        self.mel_spec = model.mel_spec
        self.sample_rate = model.mel_spec.sample_rate
        self.hop_length = model.mel_spec.hop_length
        self.lookahead_frames = model.lookahead_frames
        self._renderer = choose_renderer(model, params)
        self._rehearsed: set[Any] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the model and its weights. Compiled programs belong to one process."""
        return type(self), (self.model, jax.device_get(self.params))

    def mel(self, audio: ArrayLike, sample_rate: float) -> np.ndarray:
        """The model's own mel of mono audio, or of audio with channels on either axis."""
        samples = as_numpy(audio)
        if samples.ndim == 2 and len(samples) <= MAX_CHANNELS < samples.shape[1]:
            samples = samples.T
        require(
            samples.ndim == 1 or (samples.ndim == 2 and samples.shape[1] <= MAX_CHANNELS),
            f"The audio has shape {samples.shape}, not (samples,), (samples, channels) or "
            "(channels, samples).",
        )
        require(sample_rate > 0, f"sample_rate is {sample_rate}: it must be above 0.")
        if samples.dtype in (np.int16, np.int32):
            samples = samples / np.float32(np.iinfo(samples.dtype).max + 1)
        require(samples.dtype.kind == "f", f"The audio holds {samples.dtype}. Pass floats.")
        try:
            mono = to_mono(samples.astype(np.float32, copy=False))
        except UnusableAudio as cause:
            raise Refusal(f"The audio cannot be used: {cause}.") from None
        return log_mel_in_pieces(resample(mono, sample_rate, self.sample_rate), self.mel_spec)

    def __call__(
        self,
        mel: ArrayLike,
        seed: int = 0,
        *,
        f0: ArrayLike | None = None,
        semitones: float = 0,
        temperature: float | None = None,
        mel_format: str | None = None,
        mel_layout: str | None = None,
    ) -> np.ndarray:
        frames = MelArguments(self.mel_spec, mel_format, mel_layout).whole(mel)
        return self._render([self._frames(frames, f0, semitones)], seed, temperature)[0]

    def apply(
        self, params: Params, mel: ArrayLike, seed: Any = 0, *, f0: ArrayLike | None = None
    ) -> jax.Array:
        """(batch, frames, bands) -> (batch, samples), as a pure function for `jit` and `grad`.

        `params` are like `self.params`. `seed` is one integer, or one for each clip. A traced mel
        has no values to judge, so it must be of the model's own definition.
        """
        require_unforked()
        require(
            self.model.task != "autoregressive",
            "This model draws each sample at random, so its audio has no gradient, and it has no "
            "`apply`. Call vocoder(mel), or use a GAN such as hifigan.",
        )
        mels, bands = jnp.asarray(mel, jnp.float32), self.mel_spec.bands
        require(
            mels.ndim == 3 and mels.shape[2] == bands and mels.size,
            f"The mel has shape {mels.shape}, but `apply` takes (batch, frames, {bands}), with a "
            "frame or more.",
        )
        if f0 is not None:
            self._require_control("f0")
            f0 = jnp.asarray(f0, jnp.float32)
            require(
                f0.shape == mels.shape[:2],
                f"f0 has shape {f0.shape}, but it needs a value for each frame: {mels.shape[:2]}.",
            )
        seeds = np.uint32(seed % 2**32) if isinstance(seed, int) else jnp.asarray(seed)
        require(
            jnp.issubdtype(seeds.dtype, jnp.integer) and seeds.shape in ((), mels.shape[:1]),
            f"seed must be an integer, or one for each of {len(mels)} clips. From a JAX key, take "
            "jax.random.bits(key).",
        )
        return render_clips(self.model, params, mels, seeds, f0)

    def pitch(
        self, mel: ArrayLike, *, mel_format: str | None = None, mel_layout: str | None = None
    ) -> np.ndarray:
        """The F0 that the model gives each frame, in Hz. At 10 or less, a frame is unvoiced."""
        self._require_control("f0", "predicts no pitch")
        return self._pitch(MelArguments(self.mel_spec, mel_format, mel_layout).whole(mel))

    def many(
        self,
        mels: Iterable[ArrayLike],
        seed: int = 0,
        *,
        semitones: float = 0,
        temperature: float | None = None,
        mel_format: str | None = None,
        mel_layout: str | None = None,
    ) -> Iterator[np.ndarray]:
        """The audio of each mel in turn, made in batches. Mels sorted by length waste least."""
        arguments = MelArguments(self.mel_spec, mel_format, mel_layout)
        # Copied, as the caller may write the next mel of a batch into the same buffer.
        clips = (self._frames(np.array(arguments.whole(mel)), None, semitones) for mel in mels)
        while batch := list(itertools.islice(clips, self._renderer.max_clips)):
            yield from self._render(batch, seed, temperature)

    def stream(
        self,
        mel_chunks: Iterable[ArrayLike],
        seed: int = 0,
        *,
        f0: Iterable[ArrayLike] | None = None,
        temperature: float | None = None,
        mel_format: str | None = None,
        mel_layout: str | None = None,
    ) -> Iterator[np.ndarray]:
        """Yields a frame's audio once `lookahead_frames` more have come, or the last has.

        `f0` is the whole curve, or chunks of it.
        """
        cursor = self._cursor(1, seed, temperature, stream=True)
        if f0 is not None:
            self._require_control("f0")
        pitches = (hz for part in (() if f0 is None else f0) for hz in as_numpy(part).flatten())
        held = Frames(np.zeros((0, self.mel_spec.bands), np.float32), np.zeros(0, np.float32))
        for chunk in MelArguments(self.mel_spec, mel_format, mel_layout).chunks(mel_chunks):
            curve = None
            if f0 is not None:
                pitch, stop = list(itertools.islice(pitches, len(chunk))), held.stop + len(chunk)
                require(
                    len(pitch) == len(chunk),
                    f"f0 has {held.stop + len(pitch)} values, but it needs a value for each of "
                    f"{stop} frames or more.",
                )
                curve = np.append(np.asarray(held.f0), f0_curve(pitch, len(chunk)))
            held = Frames(np.concatenate([held.mel, chunk]), curve, held.start)
            yield from (
                audio[0] for audio in cursor.advance([held], held.stop - self.lookahead_frames)
            )
            held = held.since(cursor.position - self.model.context_frames)
        require(
            next(pitches, None) is None,
            f"f0 has values left over. It needs a value for each of {held.stop} frames, no more.",
        )
        yield from (audio[0] for audio in cursor.advance([held], held.stop))

    def warm_up(self, mel: ArrayLike | None = None) -> None:
        """Compiles every window size now, or those that `mel` needs, so that no call waits."""
        if mel is not None:
            clip = Frames(MelArguments(self.mel_spec, "own", None).whole(mel))
            return self._cursor(1, 0, None).rehearse(clip, self._rehearsed)
        for size in self._renderer.window_sizes:
            for frames in (size, size + 1):  # A whole clip may have a program of its own.
                silence = np.full((frames, self.mel_spec.bands), self.mel_spec.silence, np.float32)
                self._cursor(1, 0, None).render([Frames(silence)], [size])
        for count in {min(size, SHORT_CHUNK) for size in self._renderer.window_sizes}:
            stream = self._cursor(1, 0, None, stream=True)
            for _ in range(2):  # So may a stream's first short chunk, and those that follow it.
                stream.render([Frames(silence)], [count])

    def _require_control(self, control: str, lack: str | None = None) -> None:
        if control not in self.model.controls:
            others = [kind for kind, model in MODELS.all().items() if control in model.controls]
            lack = lack or f"takes no {control}"
            raise Refusal(f"This model {lack}. These do: {', '.join(others)}.")

    def _pitch(self, mel: np.ndarray) -> np.ndarray:
        require_unforked()
        return predict_pitch(self.model, self.params, mel)

    def _frames(self, mel: np.ndarray, f0: ArrayLike | None, semitones: float) -> Frames:
        if f0 is None and not semitones:
            return Frames(mel)
        self._require_control("f0", "takes no semitones" if semitones else None)
        require(
            abs(semitones) <= MAX_SEMITONES,
            f"semitones is {semitones}: it must lie from -{MAX_SEMITONES} to {MAX_SEMITONES}.",
        )
        curve = self._pitch(mel) if f0 is None else f0_curve(f0, len(mel))
        return Frames(mel, transposed(curve, semitones))

    def _cursor(
        self, clips: int, seed: int, temperature: float | None, stream: bool = False
    ) -> Cursor:
        require_unforked()
        if temperature is None:
            return Cursor(self.model, self._renderer, clips, seed, 1.0, stream)
        self._require_control("temperature")
        require(0 <= temperature < np.inf, f"temperature is {temperature}: it must be 0 or more.")
        return Cursor(self.model, self._renderer, clips, seed, max(temperature, 1e-6), stream)

    def _render(
        self, clips: list[Frames], seed: int, temperature: float | None
    ) -> list[np.ndarray]:
        outputs = [np.empty(clip.stop * self.hop_length, np.float32) for clip in clips]
        # Filled to a power of two, so that few batch sizes are ever compiled.
        clips = clips + clips[-1:] * ((1 << (len(clips) - 1).bit_length()) - len(clips))
        cursor, start = self._cursor(len(clips), seed, temperature), 0
        for pieces in cursor.advance(clips, max(clip.stop for clip in clips)):
            for output, piece in zip(outputs, pieces):
                place = output[start : start + len(piece)]
                place[:] = piece[: len(place)]
            start += pieces.shape[1]
        return outputs

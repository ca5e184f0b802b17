"""The Python interface to a trained model."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import ArrayLike

from vocoder_tpu.audio.files import UnusableAudio, check_samples, resample
from vocoder_tpu.audio.given_mels import check_mel
from vocoder_tpu.audio.mel import log_mel_in_pieces
from vocoder_tpu.base.arrays import Params
from vocoder_tpu.base.errors import Refusal, require
from vocoder_tpu.inference.renderer import choose_renderer
from vocoder_tpu.inference.windows import Cursor, Frames
from vocoder_tpu.models.base import MODELS, VocoderModel

MAX_F0_HZ = 4000.0
MAX_CHANNELS = 8


class Vocoder:
    """Turns (frames, bands) mels into `frames * hop_length` float32 samples.

    `seed` fixes a model's noise or random draws. `f0`, a value in Hz for each frame with 0 where
    unvoiced, replaces a predicted pitch. `temperature` scales an autoregressive model's logits.
    `model.controls` says which of those two a model takes.
    """

    def __init__(self, model: VocoderModel, params: Params) -> None:
        """`params` have their norms folded."""
        self.model = model
        self.mel_spec = model.mel_spec
        self.sample_rate = model.mel_spec.sample_rate
        self.hop_length = model.mel_spec.hop_length
        self.lookahead_frames = model.context_frames
        self._renderer = choose_renderer(model, params)

    def mel(self, audio: ArrayLike, sample_rate: float) -> np.ndarray:
        """The model's own mel of (samples,) or (samples, channels) audio, at any rate."""
        samples = np.asarray(audio)
        require(
            samples.ndim == 1 or (samples.ndim == 2 and samples.shape[1] <= MAX_CHANNELS),
            f"The audio has shape {samples.shape}, not (samples,) or (samples, channels).",
        )
        require(sample_rate > 0, f"sample_rate is {sample_rate}: it must be above 0.")
        if samples.dtype in (np.int16, np.int32):
            samples = samples / np.float32(np.iinfo(samples.dtype).max + 1)
        require(samples.dtype.kind == "f", f"The audio holds {samples.dtype}. Pass floats.")
        try:
            samples = check_samples(samples.astype(np.float32, copy=False))
        except UnusableAudio as cause:
            raise Refusal(f"The audio cannot be used: {cause}.") from None
        mono = samples if samples.ndim == 1 else samples.mean(axis=1)
        return log_mel_in_pieces(resample(mono, sample_rate, self.sample_rate), self.mel_spec)

    def __call__(
        self,
        mel: ArrayLike,
        seed: int = 0,
        *,
        f0: ArrayLike | None = None,
        temperature: float | None = None,
    ) -> np.ndarray:
        return self._render([self._frames(mel, f0)], seed, temperature)[0]

    def many(
        self, mels: Iterable[ArrayLike], seed: int = 0, *, temperature: float | None = None
    ) -> Iterator[np.ndarray]:
        """The audio of each mel in turn, made in batches. Mels sorted by length waste least."""
        clips = (self._frames(mel, None) for mel in mels)
        while batch := list(itertools.islice(clips, self._renderer.max_clips)):
            yield from self._render(batch, seed, temperature)

    def stream(
        self,
        mel_chunks: Iterable[ArrayLike],
        seed: int = 0,
        *,
        f0: Iterable[ArrayLike] | None = None,
        temperature: float | None = None,
    ) -> Iterator[np.ndarray]:
        """Yields a frame's audio once `lookahead_frames` more have come, or the last has.

        `f0` is the whole curve, or chunks of it.
        """
        cursor = self._cursor(1, seed, temperature)
        pitches = None if f0 is None else itertools.chain.from_iterable(map(np.ravel, f0))
        held = Frames(np.zeros((0, self.mel_spec.bands), np.float32), np.zeros(0, np.float32))
        for chunk in map(np.asarray, mel_chunks):
            if chunk.shape == (0, self.mel_spec.bands):
                continue
            pitch = None if pitches is None else list(itertools.islice(pitches, len(chunk)))
            new = self._frames(chunk, pitch)
            curve = None if new.f0 is None else np.append(np.asarray(held.f0), new.f0)
            held = Frames(np.concatenate([held.mel, new.mel]), curve, held.start)
            yield from (
                audio[0] for audio in cursor.advance([held], held.stop - self.lookahead_frames)
            )
            held = held.since(cursor.position - self.lookahead_frames)
        yield from (audio[0] for audio in cursor.advance([held], held.stop))

    def warm_up(self) -> None:
        """Compiles every window size now, so that no later call waits for it."""
        for frames in self._renderer.window_sizes:
            silence = Frames(
                np.full((frames, self.mel_spec.bands), self.mel_spec.silence, np.float32)
            )
            self._cursor(1, 0, None).render([silence], [frames])

    def _require_control(self, control: str) -> None:
        if control not in self.model.controls:
            others = [kind for kind, model in MODELS.all().items() if control in model.controls]
            raise Refusal(f"This model takes no {control}. These do: {', '.join(others)}.")

    def _frames(self, mel: ArrayLike, f0: ArrayLike | None) -> Frames:
        frames = check_mel(np.asarray(mel), self.mel_spec)
        if f0 is None:
            return Frames(frames)
        self._require_control("f0")
        curve = np.asarray(f0, np.float32)
        require(
            curve.shape == (len(frames),),
            f"f0 has shape {curve.shape}, but it needs a value for each of {len(frames)} frames.",
        )
        require(
            curve.min() >= 0 and curve.max() <= MAX_F0_HZ,
            f"f0 must be in Hz, from 0 (unvoiced) to {MAX_F0_HZ:g}, with no NaN.",
        )
        return Frames(frames, curve)

    def _cursor(self, clips: int, seed: int, temperature: float | None) -> Cursor:
        if temperature is None:
            return Cursor(self.model, self._renderer, clips, seed, 1.0)
        self._require_control("temperature")
        require(0 <= temperature < np.inf, f"temperature is {temperature}: it must be 0 or more.")
        return Cursor(self.model, self._renderer, clips, seed, max(temperature, 1e-6))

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

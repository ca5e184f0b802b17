"""The log-mel transform that data, losses, evaluation and inference all use."""

import dataclasses
import functools
import math

import numpy as np

from vocoder_tpu.audio.stft import exact_matmul, hann, magnitudes, pad_samples
from vocoder_tpu.base.arrays import Array, ceil_div
from vocoder_tpu.base.errors import require, require_positive

MAX_FFT_SIZE = 8192


@dataclasses.dataclass(frozen=True)
class MelSpec:
    """A mel definition. Frame `i` stands for samples `i * hop_length` to `(i + 1) * hop_length`."""

    sample_rate: int = 22050
    fft_size: int = 1024
    window_length: int = 1024
    hop_length: int = 256
    bands: int = 80
    min_hz: float = 0.0
    max_hz: float = 8000.0
    centered: bool = False  # Pad with half an FFT of zeros, which gives a clip one frame more.
    floor: float = 1e-5  # The least magnitude of a band, before the log.

    def __post_init__(self) -> None:
        sizes = ("sample_rate", "fft_size", "window_length", "hop_length", "bands")
        require_positive(self, *sizes, "floor", prefix="mel.")
        require(
            self.max_hz <= self.sample_rate / 2,
            f"mel.max_hz is {self.max_hz:g}, above the Nyquist frequency of mel.sample_rate "
            f"{self.sample_rate}. The nearest that works is {self.sample_rate / 2:g}.",
        )
        require(0 <= self.min_hz < self.max_hz, "mel.min_hz must lie from 0 up to mel.max_hz.")
        require(
            self.hop_length <= self.window_length <= self.fft_size <= MAX_FFT_SIZE,
            f"mel.hop_length ({self.hop_length}) <= mel.window_length ({self.window_length}) <= "
            f"mel.fft_size ({self.fft_size}) <= {MAX_FFT_SIZE} must hold.",
        )

    def __str__(self) -> str:
        return (
            f"the natural log of {self.bands} Slaney bands of STFT magnitudes, {self.min_hz:g} to "
            f"{self.max_hz:g} Hz, floored at {self.floor:g}, from audio in [-1, 1] at "
            f"{self.sample_rate} Hz with FFT {self.fft_size}, window {self.window_length} and hop "
            f"{self.hop_length}"
        )

    def full_band(self) -> "MelSpec":
        """The same up to the Nyquist frequency, as losses and metrics measure it."""
        return dataclasses.replace(self, max_hz=self.sample_rate / 2)

    def num_frames(self, num_samples: int) -> int:
        return num_samples // self.hop_length + (self.centered and num_samples > 0)

    @property
    def silence(self) -> float:
        """The value of every band where there is no sound."""
        return math.log(self.floor)

    @functools.cached_property
    def ceiling(self) -> float:
        """No audio within full scale has a larger value in its mel."""
        # By Cauchy-Schwarz, with Parseval's bound on the energy of a frame.
        energy = self.fft_size * np.sum(hann(self.window_length) ** 2)
        return math.log(np.linalg.norm(mel_filters(self), axis=0).max() * math.sqrt(energy))


@functools.cache
def mel_filters(spec: MelSpec) -> np.ndarray:
    """(bins, bands): triangles of equal area on Slaney's scale, which is linear below 1 kHz."""
    log_step = math.log(6.4) / 27
    low, high = (
        hz * 0.015 if hz < 1000 else 15 + math.log(hz / 1000) / log_step
        for hz in (spec.min_hz, spec.max_hz)
    )
    mels = np.linspace(low, high, spec.bands + 2)
    corners = np.where(mels < 15, mels / 0.015, 1000 * np.exp((mels - 15) * log_step))
    bin_hz = np.fft.rfftfreq(spec.fft_size, 1 / spec.sample_rate)
    triangles = [
        np.interp(bin_hz, [left, peak, right], [0, 2 / (right - left), 0])
        for left, peak, right in zip(corners, corners[1:], corners[2:])
    ]
    return np.stack(triangles, axis=1).astype(np.float32)


def log_mel(audio: Array, spec: MelSpec) -> Array:
    """(..., samples) -> (..., frames, bands)."""
    xp = audio.__array_namespace__()
    frames = spec.num_frames(audio.shape[-1])
    if frames == 0:
        return xp.zeros((*audio.shape[:-1], 0, spec.bands), np.float32)
    overhang = spec.fft_size if spec.centered else spec.fft_size - spec.hop_length
    padded = pad_samples(audio, ceil_div(overhang, 2), "constant" if spec.centered else "reflect")
    padded = padded[..., overhang % 2 :]
    spectrum = magnitudes(padded, spec.fft_size, spec.hop_length, spec.window_length)
    return xp.log(xp.maximum(exact_matmul(spectrum, mel_filters(spec)), spec.floor))


def mel_l1(audio: Array, reference: Array, spec: MelSpec) -> Array:
    """(..., samples) -> (...): the mean absolute log-mel error, up to the Nyquist frequency."""
    difference = log_mel(audio, spec.full_band()) - log_mel(reference, spec.full_band())
    # Unlike `abs`, this has no slope at zero, where it would push bands that already match.
    return (difference * audio.__array_namespace__().sign(difference)).mean(axis=(-2, -1))


def log_mel_of_range(audio: np.ndarray, spec: MelSpec, start: int, stop: int) -> np.ndarray:
    """`log_mel(audio, spec)[start:stop]`, reading only the samples near those frames."""
    margin = ceil_div(spec.fft_size, spec.hop_length)
    first = max(start - margin, 0)
    nearby = np.asarray(audio[first * spec.hop_length : (stop + margin) * spec.hop_length])
    return log_mel(nearby, spec)[start - first : stop - first]


def log_mel_in_pieces(audio: np.ndarray, spec: MelSpec, piece_frames: int = 1024) -> np.ndarray:
    """`log_mel` of one recording, in working memory that does not grow with its length."""
    mel = np.empty((spec.num_frames(len(audio)), spec.bands), np.float32)
    for start in range(0, len(mel), piece_frames):
        mel[start : start + piece_frames] = log_mel_of_range(
            audio, spec, start, start + piece_frames
        )
    return mel

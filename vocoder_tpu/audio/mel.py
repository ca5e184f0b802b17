"""The log-mel transform that data, losses, evaluation and inference all use."""

import dataclasses
import functools
import math

import numpy as np

from vocoder_tpu.audio.stft import exact_matmul, hann, magnitudes, pad_samples
from vocoder_tpu.base.arrays import Array, ceil_div
from vocoder_tpu.base.errors import require, require_positive

MAX_FFT_SIZE = 8192
SCALE_NAMES = {"slaney": "Slaney", "htk": "HTK"}
PAD_MODES = ("auto", "reflect", "constant")
# The fields that say where frames and bands lie. The others say what their values mean.
GEOMETRY = (
    *("sample_rate", "fft_size", "window_length", "hop_length"),
    *("bands", "min_hz", "max_hz", "centered"),
)
LEAST_EPSILON = 1e-24  # At 0, a magnitude would have no gradient in silence.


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
    floor: float = 1e-5  # The least value of a band, before the log.
    scale: str = "slaney"  # How the bands are spaced: "slaney" or "htk".
    equal_area: bool = True  # Slaney's normalization. Without it, every triangle peaks at 1.
    power: float = 1.0  # 1 sums magnitudes into bands, and 2 sums their squares.
    log_base: float = math.e
    pad_mode: str = "auto"  # "reflect" or "constant". "auto" is zeros if centered, else reflect.
    epsilon: float = 1e-9  # A bin's magnitude is sqrt(real ** 2 + imaginary ** 2 + epsilon).
    # The mel is (log - mean) / std. Each holds one value, or one for each band.
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)

    def __post_init__(self) -> None:
        sizes = ("sample_rate", "fft_size", "window_length", "hop_length", "bands")
        require_positive(self, *sizes, "floor", "power", "std", prefix="mel.")
        for name, choices in (("scale", SCALE_NAMES), ("pad_mode", PAD_MODES)):
            value = getattr(self, name)
            require(value in choices, f"mel.{name} is {value!r}. Use one of {', '.join(choices)}.")
        for name, count in (("mean", len(self.mean)), ("std", len(self.std))):
            require(
                count in (1, self.bands),
                f"mel.{name} has {count} values. Give one, or one for each of {self.bands} bands.",
            )
        require(self.log_base > 1, f"mel.log_base is {self.log_base:g}: it must be above 1.")
        require(self.epsilon >= 0, f"mel.epsilon is {self.epsilon:g}: it must be 0 or more.")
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
        log = "natural log" if self.log_base == math.e else f"log{self.log_base:g}"
        bands = ("" if self.equal_area else "unnormalized ") + SCALE_NAMES[self.scale]
        power = "" if self.power == 1 else f" to the power {self.power:g}"
        mean, std = (f"{x[0]:.4g}" if len(x) == 1 else "each band's" for x in (self.mean, self.std))
        scaled = f", less a mean ({mean}) and over a std ({std})" if self.standardized else ""
        return (
            f"the {log} of {self.bands} {bands} bands of STFT magnitudes{power}, {self.min_hz:g} "
            f"to {self.max_hz:g} Hz, floored at {self.floor:g}{scaled}, from audio in [-1, 1] at "
            f"{self.sample_rate} Hz with FFT {self.fft_size}, window {self.window_length} and hop "
            f"{self.hop_length}"
        )

    def plain(self) -> "MelSpec":
        """The default definition, with this one's frames, band count and frequency range."""
        return MelSpec(**{name: getattr(self, name) for name in GEOMETRY})

    def full_band(self) -> "MelSpec":
        """What losses and metrics measure: up to the Nyquist frequency, in one unit for all."""
        return dataclasses.replace(self.plain(), max_hz=self.sample_rate / 2)

    def num_frames(self, num_samples: int) -> int:
        return num_samples // self.hop_length + (self.centered and num_samples > 0)

    @property
    def standardized(self) -> bool:
        return (self.mean, self.std) != ((0,), (1,))

    def to_log_magnitude(self, mel: Array) -> Array:
        """(..., bands) of this definition -> the natural log of each band's magnitude.

        A band of powers gives its root: the magnitude, as `mel_filters(self)` weighs the bins.
        """
        if self.standardized:
            mel = mel * np.array(self.std, np.float32) + np.array(self.mean, np.float32)
        nepers = math.log(self.log_base) / self.power
        return mel if nepers == 1 else mel * nepers

    def from_log_magnitude(self, log_magnitude: Array) -> Array:
        """The inverse of `to_log_magnitude`."""
        nepers = math.log(self.log_base) / self.power
        mel = log_magnitude if nepers == 1 else log_magnitude / nepers
        if self.standardized:
            mel = (mel - np.array(self.mean, np.float32)) / np.array(self.std, np.float32)
        return mel

    @functools.cached_property
    def band_floors(self) -> np.ndarray:
        """(bands,): the least value of each."""
        floors = np.full(self.bands, math.log(self.floor) / self.power)
        return self.from_log_magnitude(floors).astype(np.float32)

    @property
    def silence(self) -> float:
        """What pads a mel where there is no sound: the lowest of the bands' floors."""
        return float(self.band_floors.min())

    @functools.cached_property
    def ceiling(self) -> float:
        """No audio within full scale has a larger value in its mel."""
        # By Cauchy-Schwarz, with Parseval's bound on the energy of a frame.
        energy = self.fft_size * np.sum(hann(self.window_length) ** 2)
        gains = np.linalg.norm(mel_filters(self), axis=0).clip(self.floor) ** (1 / self.power)
        return float(self.from_log_magnitude(np.log(gains * math.sqrt(energy))).max())


def band_corners(spec: MelSpec) -> np.ndarray:
    """(bands + 2,) in Hz: band `i` spans corners `i` to `i + 2`, and peaks between them."""
    if spec.scale == "htk":
        return np.geomspace(spec.min_hz + 700, spec.max_hz + 700, spec.bands + 2) - 700
    log_step = math.log(6.4) / 27  # Slaney's scale is linear below 1 kHz, and logarithmic above.
    low, high = (
        hz * 0.015 if hz < 1000 else 15 + math.log(hz / 1000) / log_step
        for hz in (spec.min_hz, spec.max_hz)
    )
    mels = np.linspace(low, high, spec.bands + 2)
    return np.where(mels < 15, mels / 0.015, 1000 * np.exp((mels - 15) * log_step))


@functools.cache
def mel_filters(spec: MelSpec) -> np.ndarray:
    """(bins, bands): a triangle for each band."""
    corners = band_corners(spec)
    bin_hz = np.fft.rfftfreq(spec.fft_size, 1 / spec.sample_rate)
    triangles = [
        np.interp(bin_hz, [left, peak, right], [0, 2 / (right - left) if spec.equal_area else 1, 0])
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
    usual_mode = "constant" if spec.centered else "reflect"
    mode = usual_mode if spec.pad_mode == "auto" else spec.pad_mode
    padded = pad_samples(audio, ceil_div(overhang, 2), mode)[..., overhang % 2 :]
    epsilon = max(spec.epsilon, LEAST_EPSILON)
    spectrum = magnitudes(padded, spec.fft_size, spec.hop_length, spec.window_length, epsilon)
    bands = exact_matmul(spectrum if spec.power == 1 else spectrum**spec.power, mel_filters(spec))
    logs = xp.log(xp.maximum(bands, spec.floor))
    return spec.from_log_magnitude(logs if spec.power == 1 else logs / spec.power)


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

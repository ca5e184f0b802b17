"""How far resynthesized audio is from its recording.

Each function takes two mono signals of one length, a hop or more, and returns None where its
metric is undefined.
"""

import warnings

import numpy as np
import pystoi

from vocoder_tpu.audio.pitch import track_pitch
from vocoder_tpu.audio.samples import resample
from vocoder_tpu.audio.stft import magnitudes
from vocoder_tpu.base.errors import import_extra
from vocoder_tpu.evaluation.dnsmos import dnsmos

# PESQ's C code overruns its table of 50 utterances, which can each take as little as 0.4 s.
MAX_SECONDS = 15

_RESOLUTIONS = ((1024, 120, 600), (2048, 240, 1200), (512, 50, 240))  # FFT, hop, window
_MAGNITUDE_FLOOR = 1e-4
_PESQ_RATE = 16000
_STOI_SECONDS = 0.384  # STOI's unit of analysis, about a syllable.


def _is_silent(audio: np.ndarray) -> bool:
    return bool(np.abs(audio).max() < 1e-4)  # Leaves room for 16-bit dither.


def _lacks_speech(audio: np.ndarray, sample_rate: int) -> bool:
    return _is_silent(audio) or len(audio) < _STOI_SECONDS * sample_rate


def stft_error(reference: np.ndarray, generated: np.ndarray) -> float | None:
    """Spectral convergence plus log-magnitude L1, averaged over three resolutions.

    `|R - G|_F / |R|_F + mean |log R - log G|`, as in Parallel WaveGAN (arXiv:1910.11480).
    """
    if _is_silent(reference):
        return None
    errors = []
    for fft_size, hop, window in _RESOLUTIONS:
        padded = (np.pad(audio, fft_size // 2, "reflect") for audio in (reference, generated))
        real, fake = (
            np.maximum(magnitudes(audio, fft_size, hop, window), _MAGNITUDE_FLOOR)
            for audio in padded
        )
        convergence = np.linalg.norm(real - fake) / np.linalg.norm(real)
        errors.append(convergence + np.abs(np.log(real / fake)).mean())
    return float(np.mean(errors))


def pesq(reference: np.ndarray, generated: np.ndarray, sample_rate: int) -> float | None:
    """Wide-band PESQ (ITU-T P.862.2) of at most `MAX_SECONDS` of audio."""
    if len(reference) > MAX_SECONDS * sample_rate:
        raise ValueError(f"PESQ takes at most {MAX_SECONDS} s at a time")
    library = import_extra("pesq", "pesq")
    if _is_silent(reference):
        return None
    pair = (resample(audio, sample_rate, _PESQ_RATE) for audio in (reference, generated))
    score = library.pesq(_PESQ_RATE, *pair, "wb", on_error=library.PesqError.RETURN_VALUES)
    # Negative codes mean too short or no speech found, and a mute output gives NaN.
    return float(score) if score > 0 else None


def opinion(reference: np.ndarray, generated: np.ndarray, sample_rate: int) -> float | None:
    """The DNSMOS of `generated`, unless the recording has too little speech to judge by."""
    if _lacks_speech(reference, sample_rate):
        return None
    return dnsmos(generated, sample_rate)


def stoi(reference: np.ndarray, generated: np.ndarray, sample_rate: int) -> float | None:
    """Short-time objective intelligibility (Taal et al., 2011)."""
    if _lacks_speech(reference, sample_rate):
        return None
    with warnings.catch_warnings():
        # With too little speech between the pauses, pystoi warns and makes up a score.
        warnings.filterwarnings("error", "Not enough STFT frames", RuntimeWarning)
        try:
            return float(pystoi.stoi(reference, generated, sample_rate))
        except RuntimeWarning:
            return None


def pitch_errors(
    reference: np.ndarray, generated: np.ndarray, sample_rate: int, hop_length: int
) -> tuple[float | None, float | None]:
    """RMS cents over the frames voiced in both, and the share of frames voiced in only one."""
    if _is_silent(reference):
        return None, None
    real, fake = (track_pitch(audio, sample_rate, hop_length) for audio in (reference, generated))
    both = (real > 0) & (fake > 0)
    cents = 1200 * np.log2(fake[both] / real[both])
    pitch = float(np.sqrt(np.mean(cents**2))) if both.any() else None
    return pitch, float(np.mean((real > 0) != (fake > 0)))

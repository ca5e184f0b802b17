"""The report as one self-contained web page."""

import base64
import functools
import io
from collections.abc import Mapping
from typing import Any, NamedTuple

import jinja2
import numpy as np
import soundfile
from PIL import Image

from vocoder_tpu.audio.image import spectrogram_image
from vocoder_tpu.audio.mel import MelSpec, log_mel
from vocoder_tpu.evaluation.metrics import MAX_SECONDS


class Column(NamedTuple):
    label: str
    format: str
    higher_is_better: bool
    meaning: str


COLUMNS = {
    "mel_l1": Column("Mel L1", "{:.3f}", False, "Log-mel error, up to the Nyquist frequency"),
    "stft_error": Column("STFT error", "{:.3f}", False, "Spectral error at three resolutions"),
    "dnsmos": Column("DNSMOS", "{:.2f}", True, "Predicted opinion (P.808), from 1 to 5"),
    "dnsmos_recording": Column("Its recording's", "{:.2f}", True, "The recording's own DNSMOS"),
    "pesq": Column("PESQ", "{:.2f}", True, "Wide-band quality, from 1.0 to 4.6"),
    "stoi": Column("STOI", "{:.3f}", True, "Intelligibility, up to 1"),
    "pitch_error_cents": Column("Pitch error", "{:.0f}", False, "RMS cents where both are voiced"),
    "voicing_error": Column("Voicing error", "{:.1%}", False, "Frames where only one is voiced"),
    "times_real_time": Column("Speed", "{:.1f}×", True, "Seconds of audio made per second"),
}


class Excerpt(NamedTuple):
    """What there is to hear of a clip. `start` is in seconds, or None for a whole clip."""

    reference: np.ndarray
    generated: np.ndarray
    start: float | None


def render_page(report: Mapping[str, Any], excerpts: Mapping[int, Excerpt], spec: MelSpec) -> str:
    """A table of every clip, worst first, with the excerpts under the clips that they index."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("vocoder_tpu", "evaluation"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    clips = [(clip, excerpts.get(index)) for index, clip in enumerate(report["clips"])]
    return environment.get_template("page.html.jinja").render(
        report=report,
        clips=sorted(clips, key=lambda pair: -(pair[0]["mel_l1"] or 0)),
        columns=COLUMNS,
        excerpt_count=len(excerpts),
        max_seconds=MAX_SECONDS,
        sound=functools.partial(_sound, sample_rate=report["sample_rate"]),
        picture=functools.partial(_picture, spec=spec.full_band()),
    )


def _sound(audio: np.ndarray, sample_rate: int) -> str:
    # Lossless, so that every artefact heard is the vocoder's.
    file = io.BytesIO()
    soundfile.write(file, np.clip(audio, -1, 1), sample_rate, "PCM_16", format="FLAC")
    return _data_url("audio/flac", file)


def _picture(audio: np.ndarray, spec: MelSpec) -> str:
    file = io.BytesIO()
    Image.fromarray(spectrogram_image(log_mel(audio, spec.plain()))).save(file, "WEBP", quality=90)
    return _data_url("image/webp", file)


def _data_url(media_type: str, file: io.BytesIO) -> str:
    return f"data:{media_type};base64,{base64.b64encode(file.getvalue()).decode()}"

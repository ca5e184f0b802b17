"""The report as one self-contained web page."""

import base64
import functools
import io
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jinja2
import numpy as np
import soundfile
from PIL import Image

from vocoder_tpu.audio.image import spectrogram_image
from vocoder_tpu.audio.mel import MelSpec, log_mel
from vocoder_tpu.audio.samples import resample
from vocoder_tpu.evaluation import comparison
from vocoder_tpu.evaluation.columns import COLUMNS
from vocoder_tpu.evaluation.metrics import MAX_SECONDS


class Sound(NamedTuple):
    audio: np.ndarray
    sample_rate: int


class Excerpt(NamedTuple):
    """What there is to hear of a clip: the recording, and then each model's version."""

    sounds: list[Sound]
    start: float | None  # In seconds, or None for a whole clip.


def render_page(
    reports: Sequence[Mapping[str, Any]], excerpts: Mapping[int, Excerpt], spec: MelSpec
) -> str:
    """A table of every clip, worst first, with the excerpts under the clips that they index."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("vocoder_tpu", "evaluation"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    table = zip(*(report["clips"] for report in reports))
    clips = [(rows, excerpts.get(index)) for index, rows in enumerate(table)]
    return environment.get_template("page.html.jinja").render(
        reports=reports,
        comparison=comparison,
        clips=sorted(clips, key=lambda pair: -(pair[0][-1]["mel_l1"] or 0)),
        columns=COLUMNS,
        excerpt_count=len(excerpts),
        max_seconds=MAX_SECONDS,
        sound=_sound,
        picture=functools.partial(_picture, spec=spec.full_band()),
    )


def _sound(sound: Sound) -> str:
    # Lossless, so that every artefact heard is the vocoder's.
    file = io.BytesIO()
    soundfile.write(file, np.clip(sound.audio, -1, 1), sound.sample_rate, "PCM_16", format="FLAC")
    return _data_url("audio/flac", file)


def _picture(sound: Sound, spec: MelSpec) -> str:
    """All on one scale, so that a model of a lower rate shows what it lacks."""
    audio = resample(sound.audio, sound.sample_rate, spec.sample_rate)
    audio = np.pad(audio, (0, max(spec.hop_length - len(audio), 0)))
    file = io.BytesIO()
    Image.fromarray(spectrogram_image(log_mel(audio, spec.plain()))).save(file, "WEBP", quality=90)
    return _data_url("image/webp", file)


def _data_url(media_type: str, file: io.BytesIO) -> str:
    return f"data:{media_type};base64,{base64.b64encode(file.getvalue()).decode()}"

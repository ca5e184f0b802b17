"""Resynthesizes clips, scores them, and writes the report."""

import heapq
import json
import math
import statistics
import sys
import time
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from etils import epath
from tqdm import tqdm

from vocoder_tpu.audio.mel import mel_l1
from vocoder_tpu.base.errors import Refusal, import_extra
from vocoder_tpu.evaluation import metrics
from vocoder_tpu.evaluation.page import COLUMNS, Excerpt, render_page
from vocoder_tpu.inference.vocoder import Vocoder

REPORT_VERSION = 1
MAX_EXCERPTS = 40

Scores = dict[str, float | None]


def evaluate(
    vocoder: Vocoder, clips: Iterable[tuple[str, np.ndarray]], output: epath.Path
) -> dict[str, Any]:
    """Writes `report.json` and `index.html` under `output`, and returns the report.

    `clips` are names with mono audio at the vocoder's rate, and are read one at a time. A metric
    that is undefined for a clip is None there; `counts` says how many clips each mean covers.
    """
    try:
        if not output.is_dir():  # Asking finds a wrong bucket, where `mkdir` does nothing.
            output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Refusal(f"Cannot make the folder {output} ({error}). Set another output.") from error
    with_pesq = _has_pesq()
    vocoder.warm_up()
    rows: list[dict[str, Any]] = []
    worst: list[tuple[float, int, Excerpt]] = []
    for index, (name, audio) in enumerate(tqdm(clips, "Evaluating", unit="clip", disable=None)):
        row = {"name": name, "seconds": len(audio) / vocoder.sample_rate}
        if len(audio) < vocoder.hop_length:
            rows.append(row | dict.fromkeys(COLUMNS))
            continue
        generated, speed = _resynthesize(vocoder, name, audio)
        scores, excerpt = _score_clip(vocoder, audio, generated, with_pesq)
        rows.append(row | scores | {"times_real_time": speed})
        heapq.heappush(worst, (rows[-1]["mel_l1"], index, excerpt))
        if len(worst) > MAX_EXCERPTS:
            heapq.heappop(worst)
    if not rows:
        raise Refusal("There are no clips to evaluate. Give data that holds readable audio.")

    report = {
        "version": REPORT_VERSION,
        "sample_rate": vocoder.sample_rate,
        "mean": _means(rows, COLUMNS),
        "counts": {key: sum(row[key] is not None for row in rows) for key in COLUMNS},
        "clips": rows,
    }
    (output / "report.json").write_text(json.dumps(report, indent=2, allow_nan=False) + "\n")
    page = render_page(report, {index: excerpt for _, index, excerpt in worst}, vocoder.mel_spec)
    # A file's name need not be valid Unicode.
    (output / "index.html").write_bytes(page.encode(errors="replace"))
    return report


def _has_pesq() -> bool:
    try:
        import_extra("pesq", "pesq")
    except Refusal as hint:
        print(hint, file=sys.stderr)
        return False
    return True


def _resynthesize(vocoder: Vocoder, name: str, audio: np.ndarray) -> tuple[np.ndarray, float]:
    """The vocoder's version of `audio`, and the seconds of it that were made per second."""
    mel = vocoder.mel(audio, vocoder.sample_rate)
    start = time.perf_counter()
    generated = vocoder(mel, seed=0, mel_format="own")
    elapsed = time.perf_counter() - start
    if not np.isfinite(generated).all():
        # Leaving such clips out would flatter the model.
        raise Refusal(f"The model made NaN or infinite samples of {name}. Try another checkpoint.")
    return generated, len(generated) / vocoder.sample_rate / elapsed


def _score_clip(
    vocoder: Vocoder, reference: np.ndarray, generated: np.ndarray, with_pesq: bool
) -> tuple[Scores, Excerpt]:
    """The mean scores of a clip's equal pieces, and the piece with the highest mel error."""
    rate, length = vocoder.sample_rate, min(len(reference), len(generated))
    count = math.ceil(length / (metrics.MAX_SECONDS * rate))
    real, fake = (np.array_split(audio[:length], count) for audio in (reference, generated))
    pieces = [_score_piece(vocoder, *pair, with_pesq) for pair in zip(real, fake)]
    worst = max(range(count), key=lambda i: pieces[i]["mel_l1"] or 0)
    start = sum(map(len, real[:worst])) / rate
    # Copies, because a view would keep the whole recording alive.
    excerpt = Excerpt(real[worst].copy(), fake[worst].copy(), start if count > 1 else None)
    return _means(pieces, pieces[0]), excerpt


def _score_piece(vocoder: Vocoder, real: np.ndarray, fake: np.ndarray, with_pesq: bool) -> Scores:
    rate = vocoder.sample_rate
    pitch, voicing = metrics.pitch_errors(real, fake, rate, vocoder.hop_length)
    return {
        "mel_l1": float(mel_l1(fake, real, vocoder.mel_spec)),
        "stft_error": metrics.stft_error(real, fake),
        "dnsmos": metrics.opinion(real, fake, rate),
        "dnsmos_recording": metrics.opinion(real, real, rate),
        "pesq": metrics.pesq(real, fake, rate) if with_pesq else None,
        "stoi": metrics.stoi(real, fake, rate),
        "pitch_error_cents": pitch,
        "voicing_error": voicing,
    }


def _means(rows: Sequence[Scores], keys: Iterable[str]) -> Scores:
    columns = {key: [value for row in rows if (value := row[key]) is not None] for key in keys}
    return {key: statistics.fmean(values) if values else None for key, values in columns.items()}

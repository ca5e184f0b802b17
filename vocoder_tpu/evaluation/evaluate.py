"""Resynthesizes clips, scores them, and writes the report."""

import heapq
import json
import math
import statistics
import time
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from etils import epath
from tqdm import tqdm

from vocoder_tpu.audio.mel import mel_l1
from vocoder_tpu.audio.samples import resample
from vocoder_tpu.base.errors import Refusal, import_extra, tell
from vocoder_tpu.evaluation import metrics
from vocoder_tpu.evaluation.clips import Clip
from vocoder_tpu.evaluation.columns import COLUMNS
from vocoder_tpu.evaluation.comparison import comparable_metrics, differences
from vocoder_tpu.evaluation.page import Excerpt, Sound, render_page
from vocoder_tpu.inference.vocoder import Vocoder
from vocoder_tpu.storage.files import write_whole

REPORT_VERSION = 1
MAX_EXCERPTS = 40

Scores = dict[str, float | None]


class Candidate(NamedTuple):
    vocoder: Vocoder
    origin: dict[str, Any]  # Its "model" and "step".


class Piece(NamedTuple):
    scores: Scores
    real: np.ndarray
    fake: np.ndarray


def evaluate(
    candidates: Sequence[Candidate],
    clips: Iterable[Clip],
    output: epath.Path,
    mels: str | None = None,
) -> dict[str, Any]:
    """Writes `report.json` and `index.html` under `output`, and returns the report.

    `clips` are at the highest of the vocoders' rates, and are read one at a time. `mels` says where
    their mels came from. A metric that is undefined for a clip is None there; `counts` says how
    many clips each mean covers.
    """
    try:
        if not output.is_dir():  # Asking finds a wrong bucket, where `mkdir` does nothing.
            output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Refusal(f"Cannot make the folder {output} ({error}). Set another output.") from error
    with_pesq, vocoders = _has_pesq(), [each.vocoder for each in candidates]
    table: list[list[dict[str, Any]]] = []  # For each clip, a row for each model.
    worst: list[tuple[float, int, Excerpt]] = []
    for index, clip in enumerate(tqdm(clips, "Evaluating", unit="clip", disable=None)):
        rows, excerpt = _score_clip(candidates, clip, with_pesq)
        table.append(rows)
        if excerpt:
            heapq.heappush(worst, (max(row["mel_l1"] for row in rows), index, excerpt))
        if len(worst) > MAX_EXCERPTS:
            heapq.heappop(worst)
    if not table:
        raise Refusal("There are no clips to evaluate. Give data that holds readable audio.")

    reports = [_summarize(each, list(rows), mels) for each, rows in zip(candidates, zip(*table))]
    for vocoder, other in zip(vocoders[1:], reports[1:]):
        keys = comparable_metrics(vocoders[0].mel_spec, vocoder.mel_spec)
        other["difference"] = differences(other["clips"], reports[0]["clips"], keys)
    report = {"version": REPORT_VERSION} | ({"models": reports} if reports[1:] else reports[0])
    content = json.dumps(report, indent=2, allow_nan=False) + "\n"
    write_whole(output / "report.json", content.encode())
    spec = max((each.mel_spec for each in vocoders), key=lambda spec: spec.sample_rate)
    page = render_page(reports, {index: excerpt for _, index, excerpt in worst}, spec)
    # A file's name need not be valid Unicode.
    write_whole(output / "index.html", page.encode(errors="replace"))
    return report


def _summarize(candidate: Candidate, rows: list[Any], mels: str | None) -> dict[str, Any]:
    return candidate.origin | {
        "mels": mels,
        "sample_rate": candidate.vocoder.sample_rate,
        "mean": _means(rows, COLUMNS),
        "counts": {key: sum(row[key] is not None for row in rows) for key in COLUMNS},
        "clips": rows,
    }


def _has_pesq() -> bool:
    try:
        import_extra("pesq", "pesq")
    except Refusal as hint:
        tell(f"PESQ is left out. {hint}")
        return False
    return True


def _score_clip(
    candidates: Sequence[Candidate], clip: Clip, with_pesq: bool
) -> tuple[list[dict[str, Any]], Excerpt | None]:
    """Each model's mean scores on a clip's equal pieces, and the piece with the worst mel error."""
    vocoders = [each.vocoder for each in candidates]
    rates = [each.sample_rate for each in vocoders]
    row: dict[str, Any] = {"name": clip.name, "seconds": len(clip.audio) / max(rates)}
    references = [resample(clip.audio, max(rates), rate) for rate in rates]
    if any(len(audio) < each.hop_length for audio, each in zip(references, vocoders)):
        return [row | dict.fromkeys(COLUMNS) for _ in vocoders], None
    count = math.ceil(row["seconds"] / metrics.MAX_SECONDS)
    rows, pieces = [], []
    for candidate, reference in zip(candidates, references):
        generated, speed = _resynthesize(candidate, clip._replace(audio=reference))
        length = min(len(reference), len(generated))
        pairs = zip(*(np.array_split(audio[:length], count) for audio in (reference, generated)))
        own = [
            Piece(_score_piece(candidate.vocoder, real, fake, with_pesq), real, fake)
            for real, fake in pairs
        ]
        scores = _means([piece.scores for piece in own], own[0].scores)
        rows.append(row | scores | {"times_real_time": speed})
        pieces.append(own)
    worst = max(range(count), key=lambda i: max(own[i].scores["mel_l1"] or 0 for own in pieces))
    widest = pieces[rates.index(max(rates))]
    start = sum(len(piece.real) for piece in widest[:worst]) / max(rates)
    # Copies, because a view would keep the whole recording alive.
    sounds = [Sound(widest[worst].real.copy(), max(rates))]
    sounds += [Sound(own[worst].fake.copy(), rate) for own, rate in zip(pieces, rates)]
    return rows, Excerpt(sounds, start if count > 1 else None)


def _resynthesize(candidate: Candidate, clip: Clip) -> tuple[np.ndarray, float]:
    """The vocoder's version of the clip, and the seconds of it that were made per second."""
    vocoder = candidate.vocoder
    mel = vocoder.mel(clip.audio, vocoder.sample_rate) if clip.mel is None else clip.mel
    vocoder.warm_up(mel)
    start = time.perf_counter()
    generated = vocoder(mel, seed=0, mel_format="own")
    elapsed = time.perf_counter() - start
    if not np.isfinite(generated).all():
        # Leaving such clips out would flatter the model.
        raise Refusal(
            f"{candidate.origin['model']} made NaN or infinite samples of {clip.name}. Try another "
            "checkpoint."
        )
    return generated, len(generated) / vocoder.sample_rate / elapsed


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

"""Whether one model is better than another, from their scores on the same clips."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import stats

from vocoder_tpu.audio.mel import MelSpec
from vocoder_tpu.evaluation.columns import COLUMNS

CONFIDENCE = 0.95
Row = Mapping[str, Any]


def comparable_metrics(first: MelSpec, second: MelSpec) -> list[str]:
    """Each model's spectral errors are measured at its own rate, and in its own mel."""
    unlike = {
        "dnsmos_recording": True,  # It says nothing of a model.
        "mel_l1": first.full_band() != second.full_band(),
        "stft_error": first.sample_rate != second.sample_rate,
    }
    return [key for key in COLUMNS if not unlike.get(key)]


def differences(
    rows: Sequence[Row], baseline: Sequence[Row], keys: Iterable[str]
) -> dict[str, Any]:
    return {
        key: paired_difference([(ours[key], base[key]) for ours, base in zip(rows, baseline)])
        for key in keys
    }


def paired_difference(pairs: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
    """The mean of first less second where both are defined, with Student's interval for it."""
    gaps = np.array([first - second for first, second in pairs if None not in (first, second)])
    mean, low, high = float(gaps.mean()) if len(gaps) else None, None, None
    if len(gaps) > 1:
        margin = stats.t.ppf((1 + CONFIDENCE) / 2, len(gaps) - 1) * stats.sem(gaps)
        low, high = float(mean - margin), float(mean + margin)
    return {"mean": mean, "low": low, "high": high, "count": len(gaps)}


def verdict(key: str, difference: Row) -> str:
    if difference["low"] is None or difference["low"] <= 0 <= difference["high"]:
        return "unclear"
    return "better" if (difference["mean"] > 0) == COLUMNS[key].higher_is_better else "worse"


def describe_difference(key: str, difference: Row) -> str:
    if difference["mean"] is None:
        return ""
    signed = COLUMNS[key].format.replace(":", ":+").format
    if difference["low"] is None:
        return f"{signed(difference['mean'])} on one clip"
    mean, low, high = (signed(difference[part]) for part in ("mean", "low", "high"))
    return f"{mean} ({low} to {high}), {verdict(key, difference)}"


def describe_origin(report: Row) -> str:
    return report["model"] + ("" if report["step"] is None else f", step {report['step']}")

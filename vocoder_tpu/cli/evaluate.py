"""`evaluate`."""

import argparse
from typing import Any

from vocoder_tpu.base.errors import require
from vocoder_tpu.cli.compile_cache import keep_compiled_programs
from vocoder_tpu.convert.opening import open_model
from vocoder_tpu.datasets.finding_mels import NO_MELS
from vocoder_tpu.datasets.request import DataRequest
from vocoder_tpu.evaluation.clips import evaluation_clips
from vocoder_tpu.evaluation.comparison import CONFIDENCE, describe_difference, describe_origin
from vocoder_tpu.evaluation.evaluate import Candidate, evaluate
from vocoder_tpu.inference.vocoder import Vocoder
from vocoder_tpu.models.description import build_model
from vocoder_tpu.storage.files import absolute


def run_evaluate(flags: argparse.Namespace) -> None:
    keep_compiled_programs()
    candidates, output = list(map(open_candidate, flags.model)), absolute(flags.output)
    mels = None if flags.mels == NO_MELS else flags.mels
    for other in candidates[1:] if mels else []:
        ours, theirs = candidates[0].vocoder.mel_spec, other.vocoder.mel_spec
        require(
            ours == theirs,
            f"--mels cannot suit both {flags.model[0]}, which takes {ours}, and "
            f"{other.origin['model']}, which takes {theirs}. Evaluate each with its own mels.",
        )
    widest = max((each.vocoder for each in candidates), key=lambda each: each.sample_rate)
    request = DataRequest(
        flags.data,
        flags.mels,
        flags.mel_layout,
        flags.mel_format,
        skip_missing_mels=flags.missing_mels == "skip",
    )
    clips = evaluation_clips(request, widest.model, flags.held_out, flags.model)
    report = evaluate(candidates, clips, output, mels)
    for each in report.get("models", []):
        compared = f" (less the first, with {CONFIDENCE:.0%} intervals)"
        print(describe_origin(each) + (compared if "difference" in each else ""))
        print_means(each, indent="  ")
    if "mean" in report:
        print_means(report)
    print(f"Listen in {output / 'index.html'}")


def open_candidate(name: str) -> Candidate:
    description, state = open_model(name)
    origin = {"model": name, "step": description["origin"]["step"]}
    return Candidate(Vocoder(build_model(description), state["model"]), origin)


def print_means(report: dict[str, Any], indent: str = "") -> None:
    for name, value in report["mean"].items():
        gap = report.get("difference", {}).get(name)
        mean = "-" if value is None else format(value, ".4g")
        print(
            f"{indent}{name:<20}{mean:<10}{describe_difference(name, gap) if gap else ''}".rstrip()
        )

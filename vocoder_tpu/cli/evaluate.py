"""`evaluate`."""

import argparse

import vocoder_tpu
from vocoder_tpu.cli.compile_cache import keep_compiled_programs
from vocoder_tpu.evaluation.clips import evaluation_clips
from vocoder_tpu.evaluation.evaluate import evaluate
from vocoder_tpu.storage.files import absolute


def run_evaluate(flags: argparse.Namespace) -> None:
    keep_compiled_programs()
    vocoder, output = vocoder_tpu.load(flags.model), absolute(flags.output)
    report = evaluate(vocoder, evaluation_clips(flags.data, vocoder.model, flags.held_out), output)
    for name, value in report["mean"].items():
        print(f"{name:<20}{'-' if value is None else format(value, '.4g')}")
    print(f"Listen in {output / 'index.html'}")

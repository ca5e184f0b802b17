"""`synthesize`."""

import argparse

import vocoder_tpu
from vocoder_tpu.cli.compile_cache import keep_compiled_programs
from vocoder_tpu.inference.files import synthesize_files
from vocoder_tpu.storage.files import absolute


def run_synthesize(flags: argparse.Namespace) -> None:
    keep_compiled_programs()
    vocoder = vocoder_tpu.load(flags.model)
    synthesize_files(
        vocoder,
        flags.inputs,
        absolute(flags.output),
        flags.mel_layout,
        flags.mel_format,
        flags.seed,
        flags.temperature,
        flags.semitones,
    )

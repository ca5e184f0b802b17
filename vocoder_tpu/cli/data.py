"""`prepare`."""

import argparse

import jax

from vocoder_tpu.base.errors import tell
from vocoder_tpu.cli.plan import make_plan
from vocoder_tpu.datasets.beam_pipeline import BeamWriter
from vocoder_tpu.datasets.parts import write_parts
from vocoder_tpu.datasets.prepare import prepare


def run_prepare(flags: argparse.Namespace) -> None:
    # A job may be training on this machine's accelerators.
    jax.config.update("jax_platforms", "cpu")
    options = flags.beam_pipeline_options
    writer = write_parts if options is None else BeamWriter(options)
    plan = make_plan(flags, flags.init_from)
    corpus = prepare(plan.data, plan.task.model.mel_spec, plan.task.slice_shape.f0, writer)
    tell(f"Prepared in {corpus.folder}.")

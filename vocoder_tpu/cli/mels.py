"""`mels`."""

import argparse

import jax

from vocoder_tpu.convert.opening import open_model
from vocoder_tpu.datasets.writing_mels import write_mels
from vocoder_tpu.models.description import build_model
from vocoder_tpu.storage.files import absolute


def run_mels(flags: argparse.Namespace) -> None:
    # A job may be training on this machine's accelerators.
    jax.config.update("jax_platforms", "cpu")
    spec = build_model(open_model(flags.model)[0]).mel_spec
    write_mels(flags.inputs, spec, absolute(flags.output), flags.peak)

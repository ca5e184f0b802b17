"""`import` and `export`."""

import argparse

from vocoder_tpu.base.errors import tell
from vocoder_tpu.convert.commands import export, import_model


def run_import(flags: argparse.Namespace) -> None:
    import_model(flags.checkpoint, flags.output, flags.config, flags.mel_format)
    tell(f"Wrote {flags.output}.")


def run_export(flags: argparse.Namespace) -> None:
    export(flags.model, flags.format, flags.output, flags.mel_layout)
    tell(f"Wrote {flags.output}.")

"""Settings of the whole process, which a command may make and a library may not."""

import argparse
import os


def configure_process(flags: argparse.Namespace) -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

"""Settings of the whole process, which a command may make and a library may not."""

import argparse
import logging
import os
import sys

from vocoder_tpu.base.errors import tell


class Teller(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tell(record.getMessage())


def configure_process(flags: argparse.Namespace) -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # It logs errors about strings.
    os.environ.setdefault("VOCODER_TPU_QUIET_TENSORFLOW", "1")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # As base/blas.py does, for libraries too.
    notices = logging.getLogger("vocoder_tpu")
    notices.handlers, notices.propagate = [Teller()], False
    notices.setLevel(logging.INFO)
    share_bucket_client()
    if flags.takes_config:
        silence_training_libraries()


def share_bucket_client() -> None:
    """Makes Orbax, TFDS and JAX's cache open gs:// paths as this package does."""
    import fsspec  # Late, so that `--help` does not wait for it.

    os.environ.setdefault("EPATH_USE_TF", "false")  # Otherwise epath goes through TensorFlow.
    for protocol in ("gs", "gcs"):  # By name, as gcsfs is slow to import.
        fsspec.register_implementation(
            protocol, "vocoder_tpu.storage.buckets.Buckets", clobber=True
        )
    # It logs a traceback for each failure that it then raises.
    logging.getLogger("gcsfs").setLevel(logging.CRITICAL)


def silence_training_libraries() -> None:
    """Their failures reach the user as exceptions, and their warnings are about their own APIs."""
    from absl import logging as absl_logging

    absl_logging.set_verbosity(absl_logging.FATAL)
    for name in ("tensorflow", "asyncio"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    # After one write fails, TensorStore prints a traceback for each of those still in flight.
    sys.unraisablehook = lambda failure: (
        None
        if str(failure.exc_value) == "Event loop is closed"
        else sys.__unraisablehook__(failure)
    )

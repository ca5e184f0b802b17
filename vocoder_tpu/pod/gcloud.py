"""Calling gcloud, with a time limit so that a hung call cannot hide a billed TPU."""

from __future__ import annotations

import subprocess

QUICK_SECONDS = 120
SLOW_SECONDS = 900  # To create or delete a machine, or to wait for a last checkpoint.


class PodError(Exception):
    """A failure whose message says all that the user needs."""


def gcloud(
    *args: str, stdin: bytes = b"", timeout: float | None = QUICK_SECONDS, shown: bool = False
) -> str:
    """Returns the output, unless it is `shown` to the user as it comes."""
    command = " ".join(["gcloud", *(word for word in args[:4] if word.replace("-", "").isalpha())])
    try:
        done = subprocess.run(
            ["gcloud", *args], input=stdin, capture_output=not shown, timeout=timeout
        )
    except subprocess.TimeoutExpired:
        raise PodError(f"{command} gave no answer in {timeout} s") from None
    except OSError as error:
        raise PodError(f"could not run gcloud ({error.strerror}). Is it installed?") from None
    if done.returncode:
        cause = (done.stderr or b"see above").decode(errors="replace")
        raise PodError(f"{command} failed: {' '.join(cause.split())}")
    return (done.stdout or b"").decode(errors="replace")


def storage(*args: str) -> str:
    """`gcloud storage`. A URL that matches nothing gives no output, and is not a failure."""
    try:
        return gcloud("storage", *args)
    except PodError as error:
        if "matched no objects" in str(error):
            return ""
        raise

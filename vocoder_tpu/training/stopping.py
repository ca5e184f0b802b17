"""Stopping every host at the same step, on a signal to any one of them."""

import collections
import signal
from types import FrameType
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from vocoder_tpu.base.errors import Diverged
from vocoder_tpu.tasks.task import Metrics
from vocoder_tpu.training.mesh import from_local_rows

MAX_SKIPPED_IN_A_ROW = 10
SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class Stopper:
    """Each host passes its stop flag into the step, which reduces them, so all stop at one step.

    SIGTERM and Ctrl-C set the flag. A host reads the result of the step a few back, so that the
    devices always have work queued, but never so much that a stop is slow.
    """

    def __init__(self, mesh: Mesh) -> None:
        shape = len(mesh.local_devices)
        self._votes = [from_local_rows(mesh, np.full(shape, vote)) for vote in (False, True)]
        self._signalled = False
        self._lag = 1 if jax.default_backend() == "cpu" else 8
        self._queued: collections.deque[Metrics] = collections.deque()

    def __enter__(self) -> "Stopper":
        under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        numbers = SIGNALS[:-1] if under_nohup else SIGNALS
        self._handlers = {number: signal.signal(number, self._on_signal) for number in numbers}
        return self

    def __exit__(self, *_: Any) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def _on_signal(self, number: int, _: FrameType | None) -> None:
        self._signalled = True

    @property
    def votes(self) -> jax.Array:
        return self._votes[self._signalled]

    def should_stop(self, metrics: Metrics) -> bool:
        """Takes each step's metrics as it is queued. Every host gets the same answer."""
        for name in ("stop", "skipped_in_a_row"):
            metrics[name].copy_to_host_async()
        self._queued.append(metrics)
        if len(self._queued) <= self._lag:
            return False
        verdict = self._queued.popleft()
        if int(verdict["skipped_in_a_row"]) >= MAX_SKIPPED_IN_A_ROW:
            raise divergence(f"{MAX_SKIPPED_IN_A_ROW} updates in a row were not finite")
        return bool(verdict["stop"])


def divergence(symptom: str) -> Diverged:
    return Diverged(
        f"Training diverged: {symptom}. That state was not saved. Run again from the last "
        "checkpoint with a lower --config.optimizer.learning_rate, or another --config.seed."
    )

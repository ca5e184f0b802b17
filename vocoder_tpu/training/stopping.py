"""Stopping every host at the same step, on a signal to any one of them."""

import collections
import signal
import threading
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


def queued_steps() -> int:
    """How far the host runs ahead of the devices."""
    return 1 if jax.default_backend() == "cpu" else 8


class Stopper:
    """Each host passes its stop flag into the step, which reduces them, so all stop at one step.

    SIGTERM and Ctrl-C set the flag. A host reads the result of the step a few back, so that the
    devices always have work queued, but never so much that a stop is slow.
    """

    def __init__(self, mesh: Mesh) -> None:
        shape = len(mesh.local_devices)
        self._votes = [from_local_rows(mesh, np.full(shape, vote)) for vote in (False, True)]
        self.signal: int | None = None
        self._lag = queued_steps()
        self._queued: collections.deque[Metrics] = collections.deque()

    def __enter__(self) -> "Stopper":
        under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        numbers: tuple[int, ...] = SIGNALS[:-1] if under_nohup else SIGNALS
        # Python gives signals only to the main thread.
        numbers = numbers if threading.current_thread() is threading.main_thread() else ()
        self._handlers = {number: signal.signal(number, self._on_signal) for number in numbers}
        return self

    def __exit__(self, *_: Any) -> None:
        for number, handler in self._handlers.items():
            # None stands for a handler that Python did not install, and cannot put back.
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _on_signal(self, number: int, _: FrameType | None) -> None:
        self.signal = number

    @property
    def votes(self) -> jax.Array:
        return self._votes[self.signal is not None]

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

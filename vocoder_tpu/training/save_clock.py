"""Saving by elapsed time, on the same step on every host."""

import time

from vocoder_tpu.training import hosts

READINGS = 10  # Of the clock, in each period. A save is late by at most the time between two.


class SaveClock:
    """Hosts' clocks differ, so all go by host 0's.

    Asking it makes the hosts wait for each other. So each answer also names the step at which to
    ask again, from the pace of the steps since the last.
    """

    def __init__(self, period_seconds: float, step: int) -> None:
        self._period = period_seconds
        self._saved_at = self._read_at = time.monotonic()
        self._read_step, self._next_reading = step, step + 1

    def is_due(self, step: int) -> bool:
        """Every host calls this after every step."""
        if step < self._next_reading:
            return False
        now, steps = time.monotonic(), step - self._read_step
        pace = steps / max(now - self._read_at, 1e-9)
        # At most doubling, as the first steps are only queued, and so seem fast.
        ahead = max(int(min(pace * self._period / READINGS, 2 * steps)), 1)
        own_answer = [now - self._saved_at >= self._period, step + ahead]
        due, self._next_reading = hosts.gather(own_answer)[0]
        self._read_step, self._read_at = step, now
        return due

    def restart(self) -> None:
        """After a save. Were its own time to count, a slow one would leave none for training."""
        self._saved_at = self._read_at = time.monotonic()

"""Ending a job that makes no progress. A hung host keeps its heartbeat, and the bill, going."""

import faulthandler
import os
import threading

from vocoder_tpu.base.errors import Unavailable, require, tell
from vocoder_tpu.base.progress import PROGRESS

DEADLINE_VARIABLE = "VOCODER_TPU_STALL_SECONDS"
DEFAULT_SECONDS = 1800  # Far above any one compilation, evaluation or save.
CHECKS = 60  # In each deadline. Counting them, and not the time, forgives a job that was suspended.
STDERR = 2


class Watchdog:
    def __init__(self) -> None:
        text = os.environ.get(DEADLINE_VARIABLE) or str(DEFAULT_SECONDS)
        require(
            text.isdecimal() and 0 < int(text) < 10**9,
            f"{DEADLINE_VARIABLE} is {text!r}. Set it to a whole number of seconds, such as 3600.",
        )
        self._seconds = int(text)
        # Whether to end the process even if a library hangs while it holds Python's lock, the GIL.
        # That timer cannot tell a hang from a suspension, so it is for machines that bill.
        self.has_backstop = False
        self._finished = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="watchdog", daemon=True)

    def __enter__(self) -> "Watchdog":
        PROGRESS.begin("starting")
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._finished.set()
        self._thread.join()
        faulthandler.cancel_dump_traceback_later()

    def _watch(self) -> None:
        seen, idle_checks = PROGRESS.count, 0
        while not self._finished.wait(self._seconds / CHECKS):
            if self.has_backstop:
                faulthandler.dump_traceback_later(self._seconds, exit=True, file=STDERR)
            seen, idle_checks = PROGRESS.count, idle_checks + 1 if PROGRESS.count == seen else 0
            if idle_checks >= CHECKS:
                if not PROGRESS.moved_within(self._seconds):
                    self._end_the_job()
                idle_checks = 0

    def _end_the_job(self) -> None:
        faulthandler.dump_traceback(STDERR)
        tell(
            f"error: No progress for {self._seconds} s while {PROGRESS.activity}. The stacks above "
            "show where it waited. The checkpoints are whole: run the same command to resume. If "
            f"it was only slow, raise {DEADLINE_VARIABLE}."
        )
        os._exit(Unavailable.exit_code)

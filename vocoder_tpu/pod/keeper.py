"""The keeper: a small VM that gets the job a TPU, replaces a lost one, and ends the bill.

No job may bill without progress. A TPU that shows none by the deadline ends the job. So does the
third failure with no new checkpoint: otherwise the same work could be lost and redone for ever.
"""

from __future__ import annotations

import contextlib
import dataclasses
import json
import time
from pathlib import Path

from vocoder_tpu.pod.gcloud import PodError
from vocoder_tpu.pod.job import Job, Report
from vocoder_tpu.pod.progress import advance, audio_marks, checkpoint_marks
from vocoder_tpu.pod.settings import MINUTE, Settings

MAX_FAILURES = 3
MAX_CRASHES = 5  # On one host with no new checkpoint. Then the fault may be the TPU's.
RETRY_MINUTES = 15  # After a failed request, since quota and capacity take time to come back.
UNBILLED_STATES = ("", "CREATING", "ACCEPTED", "WAITING_FOR_RESOURCES", "PROVISIONING", "FAILED")
LOST_STATES = ("SUSPENDING", "SUSPENDED", "PREEMPTED", "TERMINATED", "STOPPED")


@dataclasses.dataclass
class Ledger:
    """All that the keeper knows. It is kept on disk, so that a reboot forgives nothing."""

    requests: int = 0
    failures: int = 0  # Since the last new checkpoint.
    unsaved_minutes: float = 0  # Billed since that checkpoint, or since the last failure.
    checkpoints: dict[str, int] = dataclasses.field(default_factory=dict)
    outcome: str = ""  # Why the job ends.
    # The rest is of the present TPU.
    idle_minutes: float = 0  # Billed since the last progress.
    audio: dict[str, int] = dataclasses.field(default_factory=dict)
    crashes: int = 0  # The most that a host has reported.
    crashes_at_checkpoint: int = 0
    last_heard: str = ""
    discarded: bool = False  # It is of no more use, and must be deleted.


class Keeper:
    def __init__(self, job: Job, settings: Settings, ledger_file: Path) -> None:
        self._job, self._settings, self._file = job, settings, ledger_file
        saved = json.loads(ledger_file.read_text()) if ledger_file.exists() else {}
        self._ledger = Ledger(**saved)
        self._counted_until = self._retry_at = time.monotonic()

    def run(self) -> None:
        try:
            while not self._ledger.outcome:
                self._keep_for_a_minute()
        except Exception as error:  # A keeper that only crashed would leave the TPU billed.
            self._ledger.outcome = f"failed: the keeper broke with {error!r}"
        self._end_job()

    def _keep_for_a_minute(self) -> None:
        trouble = ""
        try:
            self._look()
        except PodError as error:
            trouble = f" The keeper's last call: {error}"
            if not self._ledger.requests:
                self._ledger.outcome = f"failed to get a TPU: {error}"
        ledger = self._ledger
        # While the keeper cannot see the TPU, it must assume that it is billed.
        idle = ledger.idle_minutes + (time.monotonic() - self._counted_until) / MINUTE
        if not ledger.outcome and idle >= self._settings.progress_minutes:
            ledger.outcome = (
                f"stalled: no new checkpoint or prepared audio in {idle:.0f} minutes. If the job "
                "was only slow, save more often or raise PROGRESS_MINUTES. Last heard: "
                f"{ledger.last_heard or 'nothing from any host.'}{trouble}"
            )
        self._save()
        if not ledger.outcome:
            time.sleep(MINUTE)

    def _look(self) -> None:
        ledger = self._ledger
        try:
            request, node = self._job.request(), self._job.node_state()
        except PodError:
            if ledger.requests and not ledger.discarded:
                self._watch_hosts()  # Training goes on while the TPU API is down.
            raise
        billed = request.state not in UNBILLED_STATES or node == "READY"
        self._count_time(billed)
        if not request.state:
            self._request_tpu()
            return
        if request.state == "FAILED" and not ledger.discarded:
            self._request_failed(request.reason)
        if billed and not ledger.discarded:
            self._watch_hosts()
            if request.state in LOST_STATES or node in LOST_STATES:
                self._lose_tpu("the TPU was preempted")
        if ledger.discarded and not ledger.outcome:
            self._save()
            self._job.release_tpu()
            ledger.idle_minutes = 0
            self._count_time(billed=False)

    def _watch_hosts(self) -> None:
        ledger = self._ledger
        reports = self._job.reports()
        ledger.outcome = trainers_verdict(reports)
        if reports:
            # Worker 0 need not be the one that prints, so the longest line stands for the rest.
            worst = max(reports, key=lambda report: (report.crashes, len(report.last_line)))
            ledger.last_heard = str(worst)
        saved = advance(ledger.checkpoints, checkpoint_marks(self._settings.workdir))
        if saved or advance(ledger.audio, audio_marks(reports, self._settings.tfds_data_dir)):
            self._count_time(billed=True)
            ledger.idle_minutes = 0
        crashed_before = ledger.crashes
        ledger.crashes = max((report.crashes for report in reports), default=0)
        if saved:
            ledger.unsaved_minutes = ledger.failures = 0
            ledger.crashes_at_checkpoint = ledger.crashes

        if any(report.state == "interrupted" for report in reports):
            self._lose_tpu("a host shut down")
        elif ledger.crashes - ledger.crashes_at_checkpoint >= MAX_CRASHES:
            ledger.discarded = True
            self._fail(f"the trainer keeps crashing. {ledger.last_heard}")
        elif ledger.crashes > crashed_before:
            self._lose_work(f"the trainer crashed. {ledger.last_heard}")

    def _lose_tpu(self, cause: str) -> None:
        self._ledger.discarded = True
        self._lose_work(cause)

    def _lose_work(self, cause: str) -> None:
        """Spot TPUs come and go, so that is a failure only once it has cost a deadline's time."""
        minutes = self._ledger.unsaved_minutes
        if minutes >= self._settings.progress_minutes:
            self._fail(f"{minutes:.0f} minutes had gone unsaved when {cause}")

    def _request_tpu(self) -> None:
        ledger = self._ledger
        if ledger.requests and not ledger.discarded:
            self._lose_tpu("the TPU was deleted")
        if ledger.outcome or time.monotonic() < self._retry_at:
            return
        if not ledger.requests:
            # A keeper that could not say why a job ended must not begin one.
            self._job.write("note", "starting")
        self._ledger = ledger = Ledger(
            requests=ledger.requests + 1,
            failures=ledger.failures,
            unsaved_minutes=ledger.unsaved_minutes,
            checkpoints=ledger.checkpoints,
        )
        self._save()
        try:
            self._job.request_tpu(self._settings.tpu_flags)
            self._note(f"asked for TPU number {ledger.requests}")
        except PodError as error:
            if ledger.requests == 1:  # The user is still there to put it right.
                ledger.outcome = f"failed to get a TPU: {error}"
            self._request_failed(str(error))
        self._count_time(billed=False)

    def _request_failed(self, reason: str) -> None:
        self._ledger.discarded = True
        self._retry_at = time.monotonic() + RETRY_MINUTES * MINUTE
        self._fail(f"the request for a TPU failed: {reason}")

    def _fail(self, cause: str) -> None:
        ledger = self._ledger
        if ledger.outcome:
            return
        ledger.failures += 1
        ledger.unsaved_minutes = 0
        if ledger.failures < MAX_FAILURES:
            self._note(f"trying again after failure {ledger.failures} of {MAX_FAILURES}: {cause}")
        else:
            ledger.outcome = f"failed {MAX_FAILURES} times with no new checkpoint. Last, {cause}"

    def _count_time(self, billed: bool) -> None:
        now = time.monotonic()
        minutes, self._counted_until = (now - self._counted_until) / MINUTE, now
        if billed:
            self._ledger.idle_minutes += minutes
            self._ledger.unsaved_minutes += minutes

    def _end_job(self) -> None:
        """The keeper goes last, because nothing else would delete the TPU."""
        outcome = self._ledger.outcome
        self._save()
        self._note(outcome)
        while self._ledger.requests:
            try:
                self._job.release_tpu()
                break
            except PodError as error:
                self._note(f"{outcome}\nThe TPU may still be billed: {error}")
                time.sleep(MINUTE)
        for _ in range(24 * 60):  # Through an outage, the reason is worth a day of a small VM.
            if self._note(outcome):
                break
            time.sleep(MINUTE)
        while True:
            with contextlib.suppress(PodError):
                return self._job.release_keeper()
            time.sleep(MINUTE)

    def _note(self, text: str) -> bool:
        """Tells `pod.sh status`, and returns whether that worked."""
        with contextlib.suppress(PodError):
            self._job.write("note", text)
            return True
        return False

    def _save(self) -> None:
        draft = self._file.with_suffix(".draft")
        with contextlib.suppress(OSError):
            draft.write_text(json.dumps(vars(self._ledger)))
            draft.replace(self._file)


def trainers_verdict(reports: list[Report]) -> str:
    for report in reports:
        if report.state in ("refused", "diverged"):
            return f"{report.state}: {report.last_line}"
    return "finished" if {report.state for report in reports} == {"finished"} else ""

"""On each TPU host: runs the trainer, again after a crash, and reports. The keeper decides."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import subprocess
import time

from vocoder_tpu.pod.gcloud import PodError
from vocoder_tpu.pod.job import LOG_FILE, Job, Report
from vocoder_tpu.pod.progress import audio_on_this_host
from vocoder_tpu.pod.settings import CHECKOUT, MINUTE, Settings

VERDICTS = {0: "finished", 2: "refused", 3: "diverged"}  # By the trainer's exit status.
LOG_LINES, LOG_BYTES = 200, 100_000  # The end of the log that is kept in the bucket.


class Host:
    def __init__(self, job: Job, settings: Settings) -> None:
        self._job, self._settings, self._log = job, settings, CHECKOUT / LOG_FILE
        self._worker = socket.gethostname().rpartition("-w-")[2]
        self._trainer: subprocess.Popen[bytes] | None = None
        self._crashes, self._last_crash = 0, ""
        self._sent: tuple[Report, list[str]] | None = None
        # After a reboot, the other hosts have gone on or stopped without this one.
        self._interrupted = self._log.exists()

    def run(self) -> None:
        signal.signal(signal.SIGTERM, self._interrupt)
        self._log.touch()
        status = 1
        while not self._interrupted:
            status = self._train()
            if status and self._settings.args[0] == "check":
                status = 2  # Any failure is its result, and is not worth paying for again.
            if status in VERDICTS:
                break
            self._crashes += 1
            self._last_crash = f"Exit status {status} after: {last_line(self._log_tail())}"
            time.sleep(MINUTE / 6)
        # A signal to one host makes all of them exit 0, so that host must deny that they finished.
        while not self._report("interrupted" if self._interrupted else VERDICTS[status]):
            time.sleep(MINUTE / 6)

    def _interrupt(self, *_: object) -> None:
        self._interrupted = True
        if self._trainer:
            self._trainer.terminate()

    def _train(self) -> int:
        env = {
            **os.environ,
            "VOCODER_TPU_RUNS": self._job.runs,
            "TFDS_DATA_DIR": self._settings.tfds_data_dir,
            "PYTHONUNBUFFERED": "1",
        }
        with self._log.open("ab") as log:
            self._trainer = subprocess.Popen(
                ["./run.sh", *self._settings.args], cwd=CHECKOUT, env=env, stdout=log, stderr=log
            )
        if self._interrupted:  # While it was starting.
            self._trainer.terminate()
        while True:
            self._report("running")
            with contextlib.suppress(subprocess.TimeoutExpired):
                return self._trainer.wait(MINUTE)

    def _report(self, state: str) -> bool:
        """Whether the bucket is up to date."""
        lines = self._log_tail()
        news = last_line(lines)
        if state == "running" and self._last_crash:
            news = f"{self._last_crash} Now: {news}"
        report = Report(self._worker, state, self._crashes, audio_on_this_host(), news)
        if (report, lines) != self._sent:
            try:
                text = "\n".join([f"== worker {self._worker}", *lines, ""])
                self._job.write(f"logs/{self._worker}", text)
                self._job.send_report(report)
            except PodError:
                return False
            self._sent = (report, lines)
        return True

    def _log_tail(self) -> list[str]:
        with self._log.open("rb") as log:
            log.seek(max(log.seek(0, os.SEEK_END) - LOG_BYTES, 0))
            lines = log.read().decode(errors="replace").splitlines()
        return [line for line in lines if line.strip()][-LOG_LINES:]


def last_line(lines: list[str]) -> str:
    return lines[-1][:1000] if lines else "No output."

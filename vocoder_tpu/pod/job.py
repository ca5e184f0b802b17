"""A job in the cloud: its TPU, its keeper VM, and the folder in the bucket where they meet."""

from __future__ import annotations

import dataclasses
import json
import shlex
import tempfile
import time
from pathlib import Path
from typing import Any

from vocoder_tpu.pod.gcloud import SLOW_SECONDS, PodError, gcloud, storage
from vocoder_tpu.pod.settings import MINUTE, SETTINGS_FILE

REMOTE_CHECKOUT = "/opt/vocoder-tpu"
CODE_FILE = "code.tar.gz"
LOG_FILE = "train.log"
SERVICE = "vocoder-tpu"
IN_TRANSITION = ("CREATING", "PROVISIONING", "SUSPENDING", "DELETING")


@dataclasses.dataclass(frozen=True)
class Request:
    """The queued resource that stands for the TPU."""

    state: str = ""  # Empty if there is none.
    reason: str = ""  # Why it is FAILED.


@dataclasses.dataclass(frozen=True)
class Report:
    """What a TPU host says of itself."""

    worker: str
    state: str  # running, finished, refused, diverged or interrupted
    crashes: int  # Of the trainer, since the host booted.
    prepared: dict[str, int]  # The bytes in each folder of downloaded or prepared audio.
    last_line: str  # Of the trainer's output.

    def __str__(self) -> str:
        return f"worker {self.worker}: {self.state}, {self.crashes} crashes. {self.last_line}"


class Job:
    def __init__(self, name: str, zone: str, bucket: str) -> None:
        self.name, self.zone, self.bucket = name, zone, bucket.rstrip("/")
        self.keeper = f"{name}-keeper"
        self.runs = f"{self.bucket}/{name}/runs"
        self.folder = f"{self.bucket}/{name}/job"

    def write(self, file: str, text: str) -> None:
        content = text.encode(errors="replace")
        gcloud("storage", "cp", "-", f"{self.folder}/{file}", stdin=content)

    def read(self, files: str) -> str:
        return storage("cat", f"{self.folder}/{files}")

    def send_report(self, report: Report) -> None:
        self.write(f"reports/{report.worker}", json.dumps(vars(report)) + "\n")

    def reports(self) -> list[Report]:
        return [Report(**json.loads(line)) for line in self.read("reports/*").splitlines()]

    def request(self) -> Request:
        state = self._find(self.name, "tpus", "queued-resources").get("state", {})
        error = state.get("failedData", {}).get("error", {})
        return Request(state.get("state", ""), error.get("message", "no reason was given"))

    def node_state(self) -> str:
        return self._find(self.name, "tpus", "tpu-vm").get("state", "")

    def keeper_state(self) -> str:
        return self._find(self.keeper, "instances", zone_flag="--zones").get("status", "")

    def request_tpu(self, flags: list[str]) -> None:
        storage("rm", f"{self.folder}/reports/*")  # They are the last TPU's.
        self._create(
            "work",
            "tpus",
            "queued-resources",
            "create",
            self.name,
            f"--node-id={self.name}",
            *flags,
        )

    def create_keeper(self, flags: list[str]) -> None:
        machine = ("--machine-type=e2-small", "--scopes=cloud-platform")
        self._create("keep", "instances", "create", self.keeper, *machine, *flags)

    def release_tpu(self) -> None:
        while state := self.request().state:
            try:
                self._change("tpus", "queued-resources", "delete", self.name, "--force")
                return
            except PodError:
                if state not in IN_TRANSITION:
                    raise
            time.sleep(MINUTE / 3)

    def release_keeper(self) -> None:
        if self.keeper_state():
            self._change("instances", "delete", self.keeper)

    def ssh(self, worker: str, command: str, timeout: float | None) -> None:
        flags = (f"--zone={self.zone}", f"--worker={worker}", f"--command={command}")
        gcloud("compute", "tpus", "tpu-vm", "ssh", self.name, *flags, timeout=timeout, shown=True)

    def _find(self, name: str, *group: str, zone_flag: str = "--zone") -> dict[str, Any]:
        """From a listing, since a failed `describe` may mean "not there" or "could not ask"."""
        listing = gcloud("compute", *group, "list", f"{zone_flag}={self.zone}", "--format=json")
        return {each["name"].rpartition("/")[2]: each for each in json.loads(listing)}.get(name, {})

    def _change(self, *args: str) -> None:
        gcloud("compute", *args, f"--zone={self.zone}", timeout=SLOW_SECONDS)

    def _create(self, role: str, *args: str) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            script = Path(scratch, "startup.sh")
            script.write_text(self._startup_script(role))
            self._change(*args, f"--metadata-from-file=startup-script={script}")

    def _startup_script(self, role: str) -> str:
        """Runs `pod.sh ROLE` as a service at every boot, and again if it dies."""
        files = shlex.join(f"{self.folder}/{file}" for file in (CODE_FILE, SETTINGS_FILE))
        place = shlex.join([f"--setenv=ZONE={self.zone}", f"--setenv=BUCKET={self.bucket}"])
        return f"""#!/bin/bash
set -e
export PATH=$PATH:/snap/bin
echo always >/sys/kernel/mm/transparent_hugepage/enabled || true
mkdir -p {REMOTE_CHECKOUT} && cd {REMOTE_CHECKOUT}
until gcloud storage cp {files} .; do sleep 10; done
tar -xzf {CODE_FILE} --no-same-owner
systemd-run --unit={SERVICE} --collect --property=After=network-online.target \\
  --property=Restart=on-failure --property=RestartSec=10 \\
  --property=KillMode=mixed --property=TimeoutStopSec=600 \\
  --property=LimitMEMLOCK=infinity --property=LimitNOFILE=524288 \\
  --setenv=HOME=/root --setenv=PATH="$PATH" {place} \\
  {REMOTE_CHECKOUT}/pod.sh {role} {self.name}
"""

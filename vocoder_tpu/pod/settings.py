"""What `pod.sh start` was asked for. It travels in a file, where no shell can expand it."""

from __future__ import annotations

import argparse
import dataclasses
import json
from pathlib import Path
from typing import Mapping

from vocoder_tpu.pod.gcloud import PodError

CHECKOUT = Path(__file__).parents[2]
SETTINGS_FILE = "settings.json"
MINUTE = 60  # In seconds. The keeper and the hosts look at the job once in each.
RUNTIMES = {
    "v4": "tpu-ubuntu2204-base",
    "v5litepod": "v2-alpha-tpuv5-lite",
    "v5p": "v2-alpha-tpuv5",
    "v6e": "v2-alpha-tpuv6e",
}


@dataclasses.dataclass(frozen=True)
class Settings:
    args: list[str]  # For run.sh.
    tpu_flags: list[str]  # For the request.
    workdir: str  # Where checkpoints appear. It may end in a wildcard.
    tfds_data_dir: str
    progress_minutes: int

    def to_json(self) -> str:
        return json.dumps(vars(self))

    @staticmethod
    def received() -> Settings:
        return Settings(**json.loads((CHECKOUT / SETTINGS_FILE).read_text()))


def choose_settings(args: list[str], env: Mapping[str, str], bucket: str, runs: str) -> Settings:
    tpu = env.get("TPU", "")
    runtime = env.get("RUNTIME") or RUNTIMES.get(tpu.rpartition("-")[0])
    if not (tpu and runtime):
        kinds = ", ".join(f"{kind}-N" for kind in RUNTIMES)
        raise PodError(f"set TPU to one of {kinds}, or set RUNTIME too")
    flags = (env.get("TPU_FLAGS") or "--spot").split()
    if any(flag.startswith("--node-count") for flag in flags):
        raise PodError("a job trains on one slice. Drop --node-count, and set TPU to a larger one")
    minutes = env.get("PROGRESS_MINUTES") or "60"
    if not minutes.isdecimal() or int(minutes) == 0:
        raise PodError(f"PROGRESS_MINUTES takes a whole number above 0, not '{minutes}'")

    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--workdir", nargs="?")
    workdir = parser.parse_known_args(args)[0].workdir or f"{runs}/*"
    if not workdir.startswith("gs://"):
        raise PodError(
            f"--workdir={workdir} would be deleted with the TPU. Give a gs:// path, or leave it out"
        )
    data_dir = env.get("TFDS_DATA_DIR", "")
    return Settings(
        args=args,
        tpu_flags=[f"--accelerator-type={tpu}", f"--runtime-version={runtime}", *flags],
        workdir=workdir.rstrip("/"),
        tfds_data_dir=data_dir.rstrip("/") if data_dir.startswith("gs://") else f"{bucket}/tfds",
        progress_minutes=int(minutes),
    )

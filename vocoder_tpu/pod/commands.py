"""The commands of pod.sh."""

from __future__ import annotations

import io
import os
import re
import subprocess
import sys
import tarfile
import time

from vocoder_tpu.pod.gcloud import SLOW_SECONDS, PodError, gcloud, storage
from vocoder_tpu.pod.host import Host
from vocoder_tpu.pod.job import CODE_FILE, LOG_FILE, REMOTE_CHECKOUT, SERVICE, Job
from vocoder_tpu.pod.keeper import Keeper
from vocoder_tpu.pod.settings import CHECKOUT, MINUTE, SETTINGS_FILE, Settings, choose_settings

KEEPER_BOOT_MINUTES = 10


def start(job: Job, args: list[str]) -> None:
    if not args:
        raise PodError(f"what to train? ./pod.sh start {job.name} --config=configs/hifigan.py")
    settings = choose_settings(args, os.environ, job.bucket, job.runs)
    if job.keeper_state() or job.request().state:
        raise PodError(
            f"{job.name} is already up; see ./pod.sh status {job.name}, or stop it first"
        )
    gcloud("storage", "cp", "-", f"{job.folder}/{CODE_FILE}", stdin=pack_checkout(), timeout=None)
    job.write(SETTINGS_FILE, settings.to_json())
    job.write("note", "starting")
    # The keeper asks for the TPU itself, so none is billed unless the keeper works.
    print(f"Waiting for {job.keeper} to start and ask for a TPU...", flush=True)
    job.create_keeper(os.environ.get("KEEPER_FLAGS", "").split())
    note = first_note(job)
    if note.startswith("failed"):
        raise PodError(f"{note}\nRun ./pod.sh delete {job.name} before you try again.")
    print(f"{job.name}: {note}. Results go to {job.runs}. You can close this terminal.")


def check(job: Job, args: list[str]) -> None:
    if not args:
        raise PodError(f"what to check? ./pod.sh check {job.name} --config=configs/hifigan.py")
    start(job, ["check", *args])
    print(f"Waiting for the result, which ./pod.sh logs {job.name} also shows...", flush=True)
    while job.keeper_state():  # It deletes the TPU, and then itself.
        time.sleep(MINUTE / 6)
    print(job.read("logs/*"), end="")
    if (note := job.read("note")) != "finished":
        raise PodError(note)


def pack_checkout() -> bytes:
    """The files as they are now, without those that git ignores."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    try:
        listing = subprocess.run(command, cwd=CHECKOUT, check=True, capture_output=True).stdout
    except (OSError, subprocess.CalledProcessError):
        raise PodError(f"git cannot list {CHECKOUT}. Start the job from a clone") from None
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name in os.fsdecode(listing).split("\0")[:-1]:
            if (CHECKOUT / name).exists():
                archive.add(CHECKOUT / name, name)
    return packed.getvalue()


def first_note(job: Job) -> str:
    trouble = f"Can its service account write to {job.bucket}?"
    for _ in range(KEEPER_BOOT_MINUTES * 6):
        try:
            if (note := job.read("note")) != "starting":
                return note
        except PodError as error:
            trouble = str(error)
        time.sleep(MINUTE / 6)
    job.release_keeper()
    job.release_tpu()
    raise PodError(f"no word from {job.keeper}, so it was deleted. {trouble}")


def status(job: Job, _: list[str]) -> None:
    request = job.request()
    rows = {
        "job": job.read("note"),
        "keeper": job.keeper_state(),
        "tpu": f"FAILED: {request.reason}" if request.state == "FAILED" else request.state,
        "results": job.runs,
    }
    for label, value in rows.items():
        print(f"{label:8}{value.strip() or 'none'}")
    for report in job.reports() if request.state == "ACTIVE" else []:
        print(report)


def logs(job: Job, args: list[str]) -> None:
    worker = args[0] if args else "all"
    if job.request().state == "ACTIVE":
        job.ssh(worker, f"tail -n 40 -F {REMOTE_CHECKOUT}/{LOG_FILE}", timeout=None)
    elif saved := job.read(f"logs/{'*' if worker == 'all' else worker}"):
        print(saved, end="")
    else:
        raise PodError(f"no logs yet; see ./pod.sh status {job.name}")


def stop(job: Job, _: list[str]) -> None:
    print("Saving, then deleting the machines. Keep this terminal open...", flush=True)
    job.release_keeper()  # First, or it would replace the TPU.
    if job.request().state == "ACTIVE":
        command = f"! systemctl is-active --quiet {SERVICE} || sudo systemctl stop {SERVICE}"
        try:
            job.ssh("all", command, SLOW_SECONDS)
        except PodError:
            raise PodError(
                "could not save, and the TPU is still billed. Stop again, or ./pod.sh delete "
                f"{job.name}"
            ) from None
    job.release_tpu()
    job.write("note", "stopped")


def delete(job: Job, _: list[str]) -> None:
    print("Deleting the machines. Keep this terminal open...", flush=True)
    job.release_keeper()
    job.release_tpu()
    storage("rm", "--recursive", job.folder)


def keep(job: Job, _: list[str]) -> None:
    Keeper(job, Settings.received(), CHECKOUT / "ledger.json").run()


def work(job: Job, _: list[str]) -> None:
    Host(job, Settings.received()).run()


def job_named(name: str) -> Job:
    zone, bucket = os.environ.get("ZONE"), os.environ.get("BUCKET", "")
    if not re.fullmatch("[a-z]([a-z0-9-]{0,48}[a-z0-9])?", name):
        raise PodError(f"NAME takes lower-case letters, digits and hyphens, not '{name}'")
    if not zone:
        raise PodError("set ZONE, for example to us-west4-a")
    if not re.match("gs://[^/]", bucket):
        raise PodError("set BUCKET, for example to gs://my-bucket")
    return Job(name, zone, bucket)


def main(command: str, name: str, *args: str) -> None:
    actions = (start, check, status, logs, stop, delete, keep, work)
    commands = {each.__name__: each for each in actions}
    try:
        commands[command](job_named(name), list(args))
    except PodError as error:
        sys.exit(f"pod.sh: {error}")
    except KeyboardInterrupt:
        sys.exit(130)

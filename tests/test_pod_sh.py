"""pod.sh against a fake gcloud, whose machines are folders that really run their scripts.

tests/pod/ holds the keeper's rule over days of simulated time.
"""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        sys.platform != "linux" or not shutil.which("git"), reason="needs Linux and git"
    ),
]

ROOT = Path(__file__).parents[1]
# The whole PATH, so that a real gcloud is out of reach.
TOOLS = "awk bash cat cp dirname git gzip mkdir mv realpath rm sed setsid tail tar touch"

GCLOUD = r"""
for arg; do case $arg in
  --metadata-from-file=startup-script=*) script=${arg#*=*=} ;;
  --command=*) command=${arg#*=} ;;
  --zone=z | --zones=z) zoned=1 ;;
esac; done
[[ $1 == storage || $zoned ]] || exit 9
if [[ -e $BOX/deny && $* == *"$(<"$BOX/deny")"* ]]; then echo "ERROR: denied" >&2; exit 1; fi
set -- "${@/#gs:\/\//$BOX/}"

on() {  # Moves a script's absolute paths into the machine's folder.
  local text=${2//\/opt\//$BOX/$1/opt/}
  HOSTNAME=$1 bash -c "${text//\/sys\//$BOX/$1/sys/}"
}
boot() { rm -rf "$BOX/$1"; mkdir "$BOX/$1"; on "$1" "$(<"$script")" >>"$BOX/console" 2>&1; }
halt() { [[ ! -e $BOX/$1/pid ]] || kill -KILL -- "-$(<"$BOX/$1/pid")" 2>/dev/null; true; }

matching() { compgen -G "$1" || { echo 'One or more URLs matched no objects.' >&2; exit 1; }; }
listed() { [[ ! -e $BOX/$1 ]] || printf ", {\"name\": \"$2\", $3}" "$(<"$BOX/$1")"; echo ']'; }

case $* in
  'storage cp - '*) mkdir -p "${4%/*}"; cat >"$BOX/upload$$"; mv "$BOX/upload$$" "$4" ;;
  'storage cp '*) cp "${@:3}" ;;
  'storage cat '*) files=$(matching "$3") && cat $files ;;
  'storage ls '*) files=$(matching "$3") && echo "${files//"$BOX"\//gs://}" ;;
  'storage rm '*) files=$(matching "${!#}") && rm -r $files ;;
  'compute instances list '*) echo '[{"name": "a"}'; listed vm voice-keeper '"status": "%s"' ;;
  'compute instances create voice-keeper '*) echo RUNNING >"$BOX/vm"; boot keeper ;;
  'compute instances delete voice-keeper '*) rm "$BOX/vm"; halt keeper ;;
  'compute tpus queued-resources list '*)
    echo '[{"name": "z/voice-2", "state": {"state": "ACTIVE"}}'
    listed tpu z/voice '"state": {"state": "%s"}' ;;
  'compute tpus tpu-vm list '*) echo '[{"name": "other"}'; listed node z/voice '"state": "%s"' ;;
  'compute tpus queued-resources create voice '*)
    [[ ! -e $BOX/tpu ]] || exit 1
    echo "$*" >>"$BOX/requests"; echo ACTIVE >"$BOX/tpu"
    [[ -e $BOX/no-boot ]] || { boot n-w-0; boot n-w-1; } ;;
  'compute tpus queued-resources delete voice '*--force*)
    halt n-w-0; halt n-w-1; rm -f "$BOX/tpu" "$BOX/node" ;;
  'compute tpus tpu-vm ssh voice '*--worker=all*)
    on n-w-0 "${command/ -F / }" && on n-w-1 "${command/ -F / }" ;;
  *) exit 9 ;;
esac
"""
SYSTEMD_RUN = r"""
unset ZONE BUCKET TPU PROGRESS_MINUTES
export XDG_CACHE_HOME=$BOX/$HOSTNAME/cache
while [[ $1 == --* ]]; do [[ $1 != --setenv=* ]] || export "${1#*=}"; shift; done
cd /
setsid "$@" </dev/null &
echo $! >"$BOX/$HOSTNAME/pid"
echo $! >>"$BOX/pids"
"""
SYSTEMCTL = r"""
pid=$(<"$BOX/$HOSTNAME/pid")
alive() { [[ $(cat "/proc/$pid/stat" 2>/dev/null) == *') '[RSD]* ]]; }
if [[ $1 == is-active ]]; then alive; else kill "$pid"; while alive; do sleep; done; fi
"""
# Exits with the status in the file `exit`, once there is one. A signal stops every host.
TRAINER = r"""
trap 'touch "$BOX/n-w-"{0,1}/signalled' TERM
printf '%s\0' "$VOCODER_TPU_RUNS" "$TFDS_DATA_DIR" "$@" >"$BOX/argv-$HOSTNAME"
echo "training on $HOSTNAME"
echo "$HOSTNAME" >>"$BOX/starts"
until [[ -s $BOX/exit ]]; do
  if [[ -e $BOX/$HOSTNAME/signalled ]]; then sleep; echo "$HOSTNAME" >>"$BOX/saves"; exit 0; fi
  sleep
done
exit "$(<"$BOX/exit")"
"""


def script(path, body):
    path.write_text(f"#!/usr/bin/env bash\n{body}")
    path.chmod(0o755)


def replace_in(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class Cloud:
    def __init__(self, box):
        self.box, self.repo, tools = box, box / "my checkout", box / "bin"
        self.repo.mkdir()
        shutil.copy(ROOT / "pod.sh", self.repo)
        script(self.repo / "run.sh", TRAINER)
        package = self.repo / "vocoder_tpu"
        shutil.copytree(ROOT / "vocoder_tpu/pod", package / "pod")
        shutil.copy(ROOT / "vocoder_tpu/__init__.py", package)
        replace_in(package / "pod/settings.py", "MINUTE = 60", "MINUTE = 0.2")
        replace_in(package / "pod/commands.py", "BOOT_MINUTES = 10", "BOOT_MINUTES = 1000")
        replace_in(package / "pod/host.py", "socket.gethostname()", 'os.environ["HOSTNAME"]')
        tools.mkdir()
        # -S leaves it only the standard library.
        script(tools / "python3", f'exec "{sys.executable}" -S "$@"')
        for tool in TOOLS.split():
            (tools / tool).symlink_to(shutil.which(tool))
        script(tools / "gcloud", GCLOUD)
        script(tools / "systemd-run", SYSTEMD_RUN)
        script(tools / "systemctl", SYSTEMCTL)
        script(tools / "sudo", 'exec "$@"')
        script(tools / "sleep", f"exec {shutil.which('sleep')} 0.05")
        self.env = {"PATH": str(tools), "BOX": str(box), "ZONE": "z", "BUCKET": "gs://bucket/"}
        subprocess.run(["git", "init", "-q"], cwd=self.repo, env=self.env, check=True)

    def pod(self, action, *args, name="voice", status=0, **env):
        done = subprocess.run(
            [self.repo / "pod.sh", action, name, *args],
            env={**self.env, "TPU": "v5litepod-8", "PROGRESS_MINUTES": "1000", **env},
            cwd=self.box,
            capture_output=True,
            text=True,
            timeout=60,
        )
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    def lines(self, file):
        return (self.box / file).read_text().splitlines() if (self.box / file).exists() else []

    def write(self, file, text):
        (self.box / file).write_text(text)

    def start(self, *args):
        before = len(self.lines("starts"))
        self.pod("start", "--config=hifigan", *args)
        wait_for(lambda: len(self.lines("starts")) >= before + 2)

    def billed(self):
        return [machine for machine in ("vm", "tpu") if (self.box / machine).exists()]

    def outcome(self):
        wait_for(lambda: not self.billed())
        return self.pod("status").splitlines()[0].removeprefix("job").strip()


@pytest.fixture
def cloud(tmp_path):
    cloud = Cloud(tmp_path)
    yield cloud
    for pid in map(int, cloud.lines("pids")):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(pid, signal.SIGKILL)


def test_every_host_gets_the_checkout_and_the_arguments_as_text(cloud):
    args = ["--data=a  b", "$(touch x) `y` ${HOME} %h", "'\"\\", "a,b=c\nd", "", "é *"]
    (cloud.repo / ".gitignore").write_text("ignored")
    for file in ("ignored", "my config.py"):
        (cloud.repo / file).touch()
    cloud.start(*args)
    for host in ("n-w-0", "n-w-1"):
        argv = (cloud.box / f"argv-{host}").read_text().split("\0")[:-1]
        assert argv == ["gs://bucket/voice/runs", "gs://bucket/tfds", "--config=hifigan", *args]
        sent = os.listdir(cloud.box / host / "opt/vocoder-tpu")
        assert "my config.py" in sent and "ignored" not in sent
    assert "--runtime-version=v2-alpha-tpuv5-lite --spot" in cloud.lines("requests")[0]
    assert "worker 1: running" in cloud.pod("status")
    assert "training on n-w-1" in cloud.pod("logs")
    assert "already up" in cloud.pod("start", "--config=hift", status=1)


@pytest.mark.parametrize(
    ("code", "outcome"),
    [(0, "finished"), (2, "refused: training on n-w-"), (3, "diverged: training on n-w-")],
)
def test_a_verdict_ends_the_job_and_the_bill(cloud, code, outcome):
    cloud.start()
    cloud.write("exit", str(code))
    assert cloud.outcome().startswith(outcome)
    assert len(cloud.lines("starts")) == 2
    assert "training on" in cloud.pod("logs")


@pytest.mark.parametrize("code", [0, 1, 4])
def test_a_check_runs_once_shows_its_result_and_ends_the_bill(cloud, code):
    cloud.write("exit", str(code))
    shown = cloud.pod("check", "--config=hifigan", status=int(code > 0))
    assert "== worker" in shown and "training on n-w-" in shown
    assert not cloud.billed() and len(cloud.lines("starts")) <= 2
    host = cloud.lines("starts")[0]
    assert (cloud.box / f"argv-{host}").read_text().split("\0")[2:4] == [
        "check",
        "--config=hifigan",
    ]


def test_crashes_are_retried_in_place_then_on_new_tpus_but_not_for_ever(cloud):
    cloud.write("exit", "1")
    cloud.start()
    outcome = cloud.outcome()
    assert outcome.startswith("failed 3 times") and "Exit status 1 after: training on" in outcome
    assert len(cloud.lines("requests")) == 3
    assert len(cloud.lines("starts")) >= 15


def test_a_trainer_that_prints_but_saves_nothing_ends_the_job(cloud):
    cloud.pod("start", "--config=hifigan", PROGRESS_MINUTES="5")
    assert cloud.outcome().startswith("stalled")


def test_the_keeper_sees_prepared_audio_and_checkpoints(cloud):
    cloud.start("--workdir", "gs://bucket/elsewhere/")
    shard = cloud.box / "n-w-1/cache/vocoder_tpu/datasets/downloads/speech/0"
    saved = cloud.box / "bucket/elsewhere/checkpoints/40/commit_success.txt"
    for file in (shard, saved):
        file.parent.mkdir(parents=True)
        file.touch()
    os.truncate(shard, 250_000_000)  # Sparse.

    def seen():
        ledger = json.loads("".join(cloud.lines("keeper/opt/vocoder-tpu/ledger.json")))
        return ledger["checkpoints"], list(ledger["audio"].values())

    wait_for(lambda: seen() == ({"gs://bucket/elsewhere": 40}, [2]))


def test_a_keeper_that_never_starts_is_deleted(cloud):
    replace_in(cloud.repo / "vocoder_tpu/pod/commands.py", "MINUTES = 1000", "MINUTES = 1")
    script(cloud.box / "bin/systemd-run", "exit 0")
    assert "no word from voice-keeper" in cloud.pod("start", "--config=hifigan", status=1)
    assert not cloud.billed()


@pytest.mark.parametrize(("file", "state"), [("tpu", "SUSPENDED"), ("node", "PREEMPTED")])
def test_a_preempted_tpu_is_replaced(cloud, file, state):
    cloud.start()
    cloud.write(file, state)
    wait_for(lambda: len(cloud.lines("starts")) == 4)
    assert len(cloud.lines("requests")) == 2


def test_a_host_shutting_down_is_not_taken_for_the_end(cloud):
    cloud.start()
    os.kill(int(cloud.lines("n-w-1/pid")[0]), signal.SIGTERM)
    wait_for(lambda: len(cloud.lines("starts")) == 4 or not cloud.billed())
    assert "n-w-1" in cloud.lines("saves")
    assert cloud.billed() == ["vm", "tpu"]


def test_a_host_that_rebooted_has_the_tpu_replaced(cloud):
    cloud.start()
    os.killpg(int(cloud.lines("n-w-1/pid")[0]), signal.SIGKILL)
    service = [cloud.box / "n-w-1/opt/vocoder-tpu/pod.sh", "work", "voice"]
    subprocess.run(service, env=cloud.env | {"HOSTNAME": "n-w-1"}, check=True, timeout=60)
    wait_for(lambda: len(cloud.lines("requests")) == 2)


def test_stop_saves_first_and_the_same_start_resumes(cloud):
    cloud.start()
    cloud.pod("stop")
    assert sorted(cloud.lines("saves")) == ["n-w-0", "n-w-1"]
    assert (cloud.billed(), cloud.outcome()) == ([], "stopped")
    cloud.start()
    assert cloud.billed() == ["vm", "tpu"]


def test_stop_keeps_a_tpu_it_could_not_save_and_delete_keeps_the_results(cloud):
    cloud.start()
    (cloud.box / "bucket/voice/runs").mkdir()
    cloud.write("deny", "ssh")
    assert "still billed" in cloud.pod("stop", status=1)
    assert cloud.billed() == ["tpu"]
    cloud.pod("delete")
    assert (cloud.billed(), os.listdir(cloud.box / "bucket/voice")) == ([], ["runs"])


def test_a_rejected_request_is_shown_at_once(cloud):
    cloud.write("deny", "queued-resources create")
    assert "ERROR: denied" in cloud.pod("start", "--config=hifigan", status=1)
    assert cloud.outcome().startswith("failed")


@pytest.mark.parametrize(
    ("wrong", "hint"),
    [
        ({"name": "--config=x"}, "NAME"),
        ({"BUCKET": "runs"}, "BUCKET"),
        ({"ZONE": ""}, "ZONE"),
        ({"TPU": "v5e-8"}, "v5litepod"),
        ({"TPU_FLAGS": "--spot --node-count=2"}, "one slice"),
        ({"PROGRESS_MINUTES": "1h"}, "PROGRESS_MINUTES"),
    ],
)
def test_bad_settings_create_nothing(cloud, wrong, hint):
    assert hint in cloud.pod("start", "--config=hifigan", status=1, **wrong)
    assert not cloud.billed()


def test_a_workdir_on_the_tpus_own_disk_is_refused(cloud):
    assert "gs://" in cloud.pod("start", "--config=hifigan", "--workdir=runs/a", status=1)
    assert not cloud.billed()

"""run.sh, in a copy of the checkout, with stand-ins for Python, pip, uv and the hardware."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
PCI_IDS = "vocoder_tpu/training/tpu_pci_ids.txt"
TOOLS = "bash cat chmod cksum cp cut dirname grep mkdir realpath rm sleep touch"

# Runs run.sh's own snippets in the real interpreter, under a false version.
PYTHON = """
case "$1 $2 $3" in
  -Ic*) exec "$REAL" -Sc "import sys; sys.version_info = {version}; sys._base_executable = '$0'
$2" ;;
  -c*) exec "$REAL" -S "$@" ;;
  '-m pip --version') [[ ! $NO_PIP || $0 == */uv/pip/* ]] ;;
  '-m pip install') echo "$0 $*" >>"$BOX/calls"; mkdir -p "$6/bin"; cp "$BOX/uv" "$6/bin" ;;
  '-m venv '*) [[ ! $NO_VENV ]] && mkdir -p "$3/bin" && cp "$0" "$3/bin/python" ;;
esac
"""
UV = """
echo "uv $*" >>"$BOX/calls"
if [[ $1 == venv ]]; then mkdir -p "${!#}/bin"; cp "$BOX/trainer" "${!#}/bin/python"; exit; fi
while [[ -e $BOX/hold ]]; do sleep 0.02; done
[[ ! $BROKEN || $* != *"$BROKEN"* ]] || exit 2
"""
TRAINER = """
if [[ $2 == pip ]]; then echo "$0 $*" >>"$BOX/calls"; else printf '%s\\0' $$ "$PWD" "$0" "$@"; fi
"""


class Machine:
    def __init__(self, box):
        self.box, self.repo, self.bin = box, box / "my checkout", box / "bin"
        shutil.copytree(ROOT / "requirements", self.repo / "requirements")
        shutil.copy(ROOT / "setup.cfg", self.repo)
        (self.repo / PCI_IDS).parent.mkdir(parents=True)
        shutil.copy(ROOT / PCI_IDS, self.repo / PCI_IDS)
        source = (ROOT / "run.sh").read_text()
        for hardware in ("/sys/", "/dev/nvidia", "/dev/dxg", "/usr/lib/wsl"):
            source = source.replace(hardware, f"{box}{hardware}")
        self.script(self.repo / "run.sh", source)
        self.bin.mkdir()
        for tool in TOOLS.split():
            (self.bin / tool).symlink_to(shutil.which(tool))
        self.script(box / "uv", UV)
        self.script(box / "trainer", TRAINER)
        self.add_python("python3", "3, 11")
        (box / "calls").touch()

    def script(self, path, body):
        path.write_text(f"#!/usr/bin/env bash\n{body}")
        path.chmod(0o755)

    def add_python(self, name, version):
        self.script(self.bin / name, PYTHON.replace("{version}", version))

    def start(self, *args, **env):
        return subprocess.Popen(
            [self.repo / "run.sh", *args],
            cwd=self.box,
            env={"PATH": str(self.bin), "BOX": str(self.box), "REAL": sys.executable, **env},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def run(self, *args, **env):
        """Returns the directory, interpreter and arguments that Python ended up with."""
        process = self.start(*args, **env)
        out, err = process.communicate(timeout=30)
        assert process.returncode == 0, err
        pid, cwd, python, *argv = out.split("\0")[:-1]
        assert int(pid) == process.pid, "signals reach Python only through exec"
        return Path(cwd), Path(python), argv

    def refusal(self, *args, **env):
        process = self.start(*args, **env)
        out, err = process.communicate(timeout=30)
        assert (process.returncode, out) == (1, "")
        return err

    def calls(self, text=""):
        return [line for line in (self.box / "calls").read_text().splitlines() if text in line]

    def start_held(self, *args):
        """Returns a run that is in the middle of installing."""
        (self.box / "hold").touch()
        before, deadline = len(self.calls("uv pip")), time.monotonic() + 30
        process = self.start(*args)
        while len(self.calls("uv pip")) == before:
            assert time.monotonic() < deadline
            time.sleep(0.01)
        return process


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def test_flags_alone_train_in_the_callers_directory(machine):
    args = ["--config=a b", "--data=$(x) '*'", ""]
    cwd, _, argv = machine.run(*args)
    assert (cwd, argv) == (machine.box, ["-P", "-m", "vocoder_tpu", "train", *args])


def test_tests_run_from_the_checkout(machine):
    cwd, _, argv = machine.run("test", "-k", "a or b")
    assert (cwd, argv[:2], argv[-2:]) == (machine.repo, ["-m", "pytest"], ["-k", "a or b"])


def test_installs_again_only_when_the_pins_change(machine):
    machine.run("train")
    first = machine.calls()
    machine.run("train")
    assert machine.calls() == first
    with open(machine.repo / "requirements/lock.txt", "a") as lock:
        lock.write("six==1.16.0\n")
    machine.run("train")
    assert len(machine.calls("uv venv")) == 2


@pytest.mark.parametrize(
    ("command", "extra"),
    [
        ("train --data=import", None),
        ("export --format=safetensors --output=torch", None),
        ("import --help", None),
        ("import g_0250", None),
        ("export --model=m --format=torch", " torch"),
        ("export --format onnx --model=m", ".[onnx]"),
        ("evaluate --model=m", ".[pesq]"),
        ("test", ".[beam,dev,onnx]"),
        ("prepare --beam_pipeline_options=--runner=FlinkRunner", ".[beam]"),
    ],
)
def test_a_command_gets_its_extra_once(machine, command, extra):
    machine.run("train")
    base = len(machine.calls())
    machine.run(*command.split())
    machine.run(*command.split())
    assert [call.endswith(extra) for call in machine.calls()[base:]] == ([True] if extra else [])


def test_two_at_once_install_once(machine):
    runs = [machine.start_held("train"), machine.start("train")]
    time.sleep(0.5)
    assert runs[1].poll() is None
    (machine.box / "hold").unlink()
    assert all("train" in run.communicate(timeout=30)[0] for run in runs)
    assert len(machine.calls("uv pip")) == 1


@pytest.mark.parametrize(("command", "repair"), [("train", "jax[cpu]"), ("test", "--reinstall")])
def test_a_killed_install_is_done_again(machine, command, repair):
    if command == "test":
        machine.run("train")
    process = machine.start_held(command)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    for file in ("hold", "calls"):
        (machine.box / file).unlink()
    machine.run(command)
    assert machine.calls(repair)


def test_a_failed_install_does_not_look_like_the_trainers_refusal(machine):
    assert "could not set up" in machine.refusal("train", BROKEN="jax")
    machine.run("train")
    assert len(machine.calls("jax[cpu]")) == 2


def test_evaluation_goes_on_without_a_compiler(machine):
    assert machine.run("evaluate", BROKEN="pesq")[2][-1] == "evaluate"


@pytest.mark.parametrize(
    ("files", "text", "jax"),
    [
        ("sys/bus/pci/devices/0/uevent", "PCI_ID=1AE0:0063", "tpu"),
        ("sys/bus/pci/devices/0/uevent", "PCI_ID=1AE0:0042", "cpu"),  # Google's network card
        ("dev/nvidiactl", "", "cuda12"),
        ("dev/dxg usr/lib/wsl/lib/libcuda.so.1", "", "cuda12"),  # WSL2
        ("dev/dxg", "", "cpu"),  # WSL2 with another maker's GPU
    ],
)
def test_jax_build_follows_the_hardware(machine, files, text, jax):
    for file in files.split():
        (machine.box / file).parent.mkdir(parents=True, exist_ok=True)
        (machine.box / file).write_text(text)
    machine.run("train")
    assert machine.calls(f"jax[{jax}]")


def test_each_python_keeps_its_own_environment(machine):
    machine.add_python("other", "3, 13")
    for python, folder in [("", "3.11-cpu"), ("other", "3.13-cpu"), ("", "3.11-cpu")]:
        used = machine.run("train", PYTHON=python, VOCODER_TPU_VENV="envs")[1]
        assert used == machine.box / "envs" / folder / "bin/python"
    assert len(machine.calls("uv venv")) == 2


def test_an_active_environment_can_be_rebuilt(machine):
    active = machine.run("train")[1].parent
    shutil.copy(machine.box / "uv", active)
    (machine.repo / "requirements/new.txt").write_text("six")
    machine.run("train", PATH=f"{machine.bin}:{active}")
    assert len(machine.calls("uv venv")) == 2


@pytest.mark.parametrize("lacks", ["NO_VENV", "NO_PIP"])
def test_python_310_has_uv_fetch_a_newer_one(machine, lacks):
    machine.add_python("python3", "3, 10")
    machine.run("train", **{lacks: "1"})
    assert "--python 3.12 " in machine.calls("uv venv")[0]


def test_an_unusable_python_is_explained(machine):
    machine.add_python("python3", "3, 10")
    assert "3.11 or newer" in machine.refusal("train", PYTHON="python3")
    assert "neither pip nor venv" in machine.refusal("train", NO_PIP="1", NO_VENV="1")

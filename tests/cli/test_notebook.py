"""`vocoder_tpu.train`, in an application that goes on afterwards."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import vocoder_tpu
from tests.jobs import saved_steps
from vocoder_tpu.cli.config import load_config
from vocoder_tpu.training import loop

APPLICATION = """
import asyncio, concurrent.futures, json, logging, os, signal, sys, threading, warnings
import jax, vocoder_tpu
from vocoder_tpu.configs import wavegru

def settings():
    return {
        **{name: repr(value) for name, value in jax.config.values.items()},
        "logging": repr([logging.root.level, logging.root.handlers]),
        "hooks": repr([sys.excepthook, sys.unraisablehook, threading.excepthook]),
        "warnings": repr(warnings.showwarning),
        "signals": repr([signal.getsignal(number) for number in signal.valid_signals()]),
        "streams": repr([sys.stdout, sys.stderr, os.fstat(1).st_ino, os.fstat(2).st_ino]),
        "threads": [each.name for each in threading.enumerate() if "reporter" in each.name],
    }

async def cell():  # A notebook runs its cells in an event loop.
    return vocoder_tpu.train("wavegru:tiny", sys.argv[1], data="data")

config = wavegru.get_config("tiny")
config.num_steps = 22
before = settings()
steps = [asyncio.run(cell())]
with concurrent.futures.ThreadPoolExecutor() as pool:
    steps.append(pool.submit(vocoder_tpu.train, config, sys.argv[1]).result())
vocoder_tpu.load(sys.argv[1] + "/checkpoints/best")
print(json.dumps([steps, {name: x for name, x in settings().items() if x != before[name]}]))
"""


@pytest.mark.slow
def test_it_runs_in_an_event_loop_and_in_a_thread_and_leaves_nothing_behind(tmp_path):
    application = subprocess.run(
        [sys.executable, "-c", APPLICATION, tmp_path],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"JAX_NUM_CPU_DEVICES": "1"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert application.returncode == 0, application.stderr
    assert json.loads(application.stdout) == [[20, 22], {}]
    assert "Resuming at step 20" in application.stderr


@pytest.mark.slow
def test_an_interrupt_saves_and_then_reaches_the_application(tmp_path, monkeypatch):
    def interrupted(self, step, *rest):
        if step == 3:
            signal.raise_signal(signal.SIGINT)
        after_step(self, step, *rest)

    after_step = loop.Loop._after_step
    monkeypatch.setattr(loop.Loop, "_after_step", interrupted)
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        vocoder_tpu.train("wavegru:tiny", tmp_path)
    signal.signal(signal.SIGINT, usual)
    assert 3 < saved_steps(tmp_path)[0] < 10
    assert vocoder_tpu.train("wavegru:tiny", tmp_path) == 20


@pytest.mark.parametrize(
    ("config", "flags", "cause"),
    [
        ("wavegru:tiny", {"dta": "data"}, "--dta=data"),
        ("wavegru:tiny", {"mel_layout": "sideways"}, "frames_first"),
        ("wavegru:tiny", {"num_processes": 2}, "jax.distributed.initialize"),
        ({"num_steps": 1}, {}, "config is a dict"),
        ("wavegru:tony", {}, "nearest is tiny"),
    ],
)
def test_bad_input_raises_and_does_not_exit(tmp_path, config, flags, cause):
    with pytest.raises(ValueError, match=cause):
        vocoder_tpu.train(config, tmp_path, **flags)


def test_a_config_of_the_first_release_is_taken_and_left_as_it_was(tmp_path):
    config = load_config("wavegru:tiny")
    with config.unlocked():
        del config["checkpoint_minutes"]
    before = config.to_dict()
    with pytest.raises(ValueError, match="is not a folder"):  # The first check after the config's.
        vocoder_tpu.train(config, tmp_path, data=tmp_path / "missing")
    assert config.to_dict() == before

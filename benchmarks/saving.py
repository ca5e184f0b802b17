"""The share of the chips' time that a run loses to saving, logging and evaluating into a bucket.

    python -m benchmarks.saving [--minutes=11] [--config.FIELD=VALUE ...]

The loop, Orbax, CLU, DNSMOS and the bucket clients are real, at the full recipes' intervals, with a
state of HiFi-GAN V1's size. The bucket is the tests' stand-in, in another process, slowed to a real
one's latency and bandwidth. The chips are simulated: they take queued work in turn, for a stated
time each. The loss is all of their time, from the first step to the last, that goes to no step.
Compiling, which happens once, is left out.
"""

import argparse
import multiprocessing
import os
import tempfile
import threading
import time
from typing import Any
from unittest import mock

import fsspec
import numpy as np

from tests.fake_gcs import FakeGcs, Handler

LATENCY_SECONDS, BYTES_A_SECOND = 0.05, 100e6
STATE_ARRAYS, STATE_BYTES = 1160, int(0.95 * 2**30)
# Estimates for V1 on a v5e-8, from docs/scaling.md. Listening makes 64 s of audio in float32.
STEP_SECONDS, HELD_OUT_SECONDS, LISTENING_SECONDS, COPY_SECONDS = 0.02, 0.15, 0.5, 1.0
QUEUED_STEPS = 8


class SlowHandler(Handler):
    link = threading.Lock()  # All uploads share it.

    def respond(self) -> None:
        if length := int(self.headers.get("Content-Length", 0)):
            with self.link:
                time.sleep(length / BYTES_A_SECOND)
        super().respond()

    do_GET = do_POST = do_DELETE = respond


def serve(home: str, environments: Any) -> None:
    with FakeGcs() as server:
        server.RequestHandlerClass, server.latency = SlowHandler, LATENCY_SECONDS
        environments.put(server.environment(home))
        server.serve_forever()


class Chips:
    def __init__(self) -> None:
        self.free_at, self.step_ends, self._lock = 0.0, [], threading.Lock()

    def queue(self, seconds: float) -> float:
        """Returns the time at which that work will end."""
        with self._lock:
            self.free_at = max(self.free_at, time.monotonic()) + seconds
            return self.free_at

    def before(self, function: Any, seconds: float) -> Any:
        def charged(*arguments: Any) -> Any:
            Pending(self.queue(seconds)).__array__()
            return function(*arguments)

        return charged

    def step(self, state: Any, *_: Any) -> tuple[Any, dict[str, "Pending"]]:
        self.step_ends.append(end := self.queue(STEP_SECONDS))
        names = ("stop", "skipped_in_a_row", "skipped_updates", *(f"loss/{n}" for n in range(6)))
        return state, {name: Pending(end) for name in names}


class Pending:
    """A step's metric. As with JAX's arrays, reading it waits for that step."""

    def __init__(self, ready_at: float) -> None:
        self._ready_at = ready_at

    def copy_to_host_async(self) -> None:
        pass

    def __array__(self) -> np.ndarray:
        time.sleep(max(self._ready_at - time.monotonic(), 0))
        return np.array(0)

    def __int__(self) -> int:
        return int(self.__array__())

    def __bool__(self) -> bool:
        return bool(self.__array__())


def measure(minutes: float, flags: list[str]) -> None:
    # Late, as they read the bucket's address when they are imported.
    import jax

    from vocoder_tpu.cli.main import run
    from vocoder_tpu.configs.common import base_config
    from vocoder_tpu.training import loop, step, stopping
    from vocoder_tpu.training.mesh import replicated
    from vocoder_tpu.training.saving import checksums_on

    def with_ballast(self: Any, *arguments: Any) -> None:
        """Random, so that compressing it takes its real time and saves nothing."""

        def init(pretrained: Any) -> Any:
            draw, size = np.random.default_rng(0).standard_normal, STATE_BYTES // STATE_ARRAYS // 4
            ballast = [draw(size, np.float32) for _ in range(STATE_ARRAYS)]
            state = own(pretrained) | {"ballast": jax.device_put(ballast, replicated(self.mesh))}
            jax.block_until_ready(checksums_on(self.mesh)(state))
            return state

        construct(self, *arguments)
        own, self.init, self.state_shapes = self.init, init, self.state_shapes | {"ballast": None}

    chips, construct = Chips(), step.ShardedTask.__init__
    patches = [
        (step.ShardedTask, "__init__", with_ballast),
        (stopping, "queued_steps", lambda: QUEUED_STEPS),
        (loop, "listens_in_background", lambda: True),
        (loop.Programs, "of", lambda *_: chips.step),
        (loop.Programs, "begin", lambda *_: None),
        (loop.Loop, "_batch", lambda *_: 0),
        (loop.HeldOutSlices, "losses", chips.before(loop.HeldOutSlices.losses, HELD_OUT_SECONDS)),
        (
            loop.Listener,
            "resynthesize",
            chips.before(loop.Listener.resynthesize, LISTENING_SECONDS),
        ),
        (loop.Saver, "save", chips.before(loop.Saver.save, COPY_SECONDS)),
    ]
    for owner, name, value in patches:
        mock.patch.object(owner, name, value).start()
    intervals = ("log_every", "eval_every", "checkpoint_every", "checkpoint_minutes")
    fields = {f"--config.{name}": base_config()[name] for name in intervals}
    fields["--config.num_steps"] = round(60 * minutes / STEP_SECONDS)
    fields["--config.keep_checkpoints"] = 1  # The stand-in holds them in memory.
    fields |= dict(flag.split("=") for flag in flags)
    train = ["train", "--config=hifigan:tiny", f"--workdir=gs://bucket/run-{os.getpid()}"]
    assert run([*train, *(f"{flag}={value}" for flag, value in fields.items())]) == 0

    gaps = np.diff(chips.step_ends) - STEP_SECONDS
    seconds = chips.step_ends[-1] - chips.step_ends[0]
    longest = ", ".join(f"{gaps[at]:.2f} s after step {at + 1}" for at in np.argsort(-gaps)[:4])
    print(f"Lost {gaps.sum():.1f} s of {seconds:.0f}: {gaps.sum() / seconds:.2%}. Most: {longest}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--minutes", type=float, default=11, help="over 10, for a save to count")
    flags, overrides = parser.parse_known_args()
    spawn = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as home:
        environments = spawn.Queue()
        server = spawn.Process(target=serve, args=(home, environments), daemon=True)
        server.start()
        os.environ |= environments.get() | {"JAX_PLATFORMS": "cpu", "EPATH_USE_TF": "false"}
        os.environ |= {"TFDS_DATA_DIR": f"{home}/tfds", "JAX_COMPILATION_CACHE_DIR": f"{home}/jax"}
        fsspec.config.conf["gcs"] = {"token": "anon"}
        measure(flags.minutes, overrides)
        server.terminate()


if __name__ == "__main__":
    main()

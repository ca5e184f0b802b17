"""Times commands as users run them, and prints JSON."""

import argparse
import functools
import itertools
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import soundfile
from etils import epath

from benchmarks.ours import MODELS, folded_params, make_task, noise
from benchmarks.peers.timing import median_seconds
from vocoder_tpu.cli.config import load_config
from vocoder_tpu.cli.recipe import build_task
from vocoder_tpu.formats.model_folder import write_model_folder
from vocoder_tpu.inference.vocoder import Vocoder
from vocoder_tpu.training.mesh import make_mesh
from vocoder_tpu.training.step import ShardedTask

SAMPLE = Path(__file__).parents[1] / "data"
OURS = (sys.executable, "-m", "vocoder_tpu")
TURN_STEPS = 20


def timed(*command: object) -> float:
    began = time.perf_counter()
    subprocess.run([*map(str, command)], check=True, capture_output=True)
    return time.perf_counter() - began


def bare_steps(config: Any) -> Callable[[], None]:
    """A job of `TURN_STEPS` steps, with nothing around them."""
    task = build_task(config, jnp.float32)
    sharded = ShardedTask(task, make_mesh(config.batch_size, 1), seed=0)
    batch = jax.tree.map(
        lambda x: 0.1 * noise(*x.shape), sharded.input_shapes(config.batch_size)[1]
    )
    state = sharded.init({})

    def job() -> None:
        nonlocal state
        for _ in range(TURN_STEPS):
            state = sharded.step(task.phase(0), state, batch, np.zeros(1, bool))[0]
        jax.block_until_ready(state)

    job()
    return job


def loop(folder: Path, _: str) -> dict[str, Any]:
    """Seconds for each step of the HiFi-GAN demo, whose short steps show any overhead most.

    The job and the bare step take turns, as the machine's speed drifts by more than they differ.
    """
    config = load_config("hifigan:demo")
    bare, log = bare_steps(config), folder / "metrics.jsonl"
    # One whole period, after the first evaluation and save have compiled.
    first = config.checkpoint_every + 2 * config.log_every
    last = first + config.checkpoint_every
    command = ("train", "--config=hifigan:demo", f"--workdir={folder}")
    job = subprocess.Popen([*OURS, *command], stderr=subprocess.DEVNULL)
    lines, pauses = [], []
    try:
        while (step := max((line["step"] for line in lines), default=0)) < last:
            began = time.perf_counter()
            if step >= first:
                bare()
                pauses.append(time.perf_counter() - began)
            job.send_signal(signal.SIGCONT)
            time.sleep(1)
            assert job.poll() is None, "Training failed."
            job.send_signal(signal.SIGSTOP)
            lines = [*map(json.loads, log.read_text().splitlines())] if log.exists() else []
    finally:
        job.kill()
        job.wait()
    timed_lines = (line for line in lines if first < line["step"] <= last)
    seconds = sum(config.log_every / line["steps_per_sec"] for line in timed_lines) - sum(pauses)
    return {"seconds": seconds / (last - first), "bare": np.mean(pauses) / TURN_STEPS}


def process(folder: Path, peer_python: str) -> dict[str, Any]:
    """Two seconds of audio through V1, from start to exit, after a first run."""
    write_model_folder(epath.Path(folder), MODELS["v1"], folded_params("v1"))
    audio, rate = soundfile.read(SAMPLE / "01.flac")
    soundfile.write(folder / "clip.wav", audio[: 2 * rate], rate)
    synthesize = ("synthesize", f"--model={folder}", f"--output={folder}/out", folder / "clip.wav")
    script = (peer_python, "-m", "benchmarks.peers.torch_script", folder)
    return {
        "seconds": median_seconds(lambda: timed(*OURS, *synthesize), repeats=3),
        "torch": median_seconds(lambda: timed(*script), repeats=3),
    }


def stream(folder: Path, _: str) -> dict[str, Any]:
    """For each model, in chunks of 8 frames: the wait for the first audio, and the steady rate."""
    names = ("v1", "v2", "hift", "vocos", "bigvgan:base_24k", "source_filter", "wavegru")
    return {name: time_stream(name) for name in names}


def time_stream(name: str) -> dict[str, float]:
    vocoder = Vocoder(make_task(name, jnp.float32).model, folded_params(name))
    mel = noise(576, vocoder.mel_spec.bands) - 5

    def begin() -> Iterator[np.ndarray]:
        return vocoder.stream(itertools.cycle(np.split(mel, len(mel) // 8)), mel_format="own")

    whole = median_seconds(functools.partial(vocoder, mel, mel_format="own"), repeats=2)
    chunk = median_seconds(functools.partial(next, begin()), warm_ups=3)
    return {
        "first audio, ms": 1000 * median_seconds(lambda: next(begin())),
        "times real time": 8 * vocoder.hop_length / vocoder.sample_rate / chunk,
        "share": whole / len(mel) * 8 / chunk,
    }


def start(folder: Path, _: str) -> dict[str, Any]:
    """Seconds until V1's first step has been taken, and for all of a `tiny` run, warm."""
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder / "compiled")

    def first_step(step: int) -> float:
        settings = ("batch_size=4", "log_every=1", f"num_steps={step + 1}")
        command = ("train", "--config=hifigan", f"--data={SAMPLE}", f"--workdir={folder}/v1")
        began, reached = time.perf_counter(), []
        with subprocess.Popen(
            [*OURS, *command, *(f"--config.{each}" for each in settings)],
            stderr=subprocess.PIPE,
            text=True,
        ) as job:
            for line in job.stderr or ():
                reached += [time.perf_counter() - began] if line.startswith(f"Step {step}/") else []
        return reached[0]

    results = {"first start": first_step(1), "restart": first_step(3)}
    tiny = [timed(*OURS, "train", "--config=hifigan:tiny", f"--workdir={folder}/{n}") for n in "ab"]
    return results | {"tiny, warm": tiny[1]}


def main() -> None:
    jobs = {job.__name__: job for job in (loop, process, stream, start)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("--peer-python", default=sys.executable)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(jobs[args.job](Path(folder), args.peer_python)))


if __name__ == "__main__":
    main()

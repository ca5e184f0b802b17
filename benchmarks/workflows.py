"""Times commands as users run them, and prints JSON."""

import argparse
import json
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import soundfile
from etils import epath

from benchmarks.ours import MODELS, folded_params, noise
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
    start = time.perf_counter()
    subprocess.run([*map(str, command)], check=True, capture_output=True)
    return time.perf_counter() - start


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
            start = time.perf_counter()
            if step >= first:
                bare()
                pauses.append(time.perf_counter() - start)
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
    """For each model, the wait for the first audio, and the steady rate in chunks of 8 frames."""
    results = {}
    for name in ("v1", "v2", "hift", "wavegru"):
        vocoder = Vocoder(MODELS[name], folded_params(name))
        chunks = noise(30, 8, 80) - 5
        list(vocoder.stream(chunks[:8]))
        first = median_seconds(lambda v=vocoder, c=chunks: next(v.stream(c)))
        whole = median_seconds(lambda v=vocoder, c=chunks: list(v.stream(c)), repeats=2)
        results[name] = first, 30 * 8 * vocoder.hop_length / vocoder.sample_rate / whole
    return results


def main() -> None:
    jobs = {job.__name__: job for job in (loop, process, stream)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("--peer-python", default=sys.executable)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(jobs[args.job](Path(folder), args.peer_python)))


if __name__ == "__main__":
    main()

"""Times every command and Python call for each vocoder, and prints a Markdown table.

    python -m benchmarks.commands [CONFIG...]

A cell is seconds, cold and then warm. A cold command has an empty cache of compiled programs, and
a cold call is the first in its process. The models are of full size, with made-up weights.
"""

import argparse
import functools
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import soundfile
from etils import epath

import vocoder_tpu
from benchmarks.ours import CONFIGS, MODELS, folded_params, make_task
from benchmarks.workflows import OURS, SAMPLE, timed
from vocoder_tpu.formats.model_folder import write_model_folder

DEFAULT_MODELS = ("source_filter", "v1", "hift", "vocos", "bigvgan:base_24k", "wavegru")
CLIP_SECONDS = (1.7, 47)
Job = tuple[str, Callable[[], object]]


def commands(model: Path, folder: Path, has_graph: bool) -> Iterator[Job]:
    def command(*words: object) -> Callable[[], object]:
        return lambda: timed(*OURS, *words, f"--output={tempfile.mkdtemp(dir=folder)}/out")

    given = f"--model={model}"
    for seconds in CLIP_SECONDS:
        yield f"`synthesize`, {seconds} s", command("synthesize", given, folder / f"{seconds}.wav")
    yield "`mels`, a minute", command("mels", given, SAMPLE)
    yield "`evaluate`, a minute", command("evaluate", given, f"--data={SAMPLE}")
    for form in ("safetensors", *(("onnx", "savedmodel") if has_graph else ())):
        yield f"`export` to {form}", command("export", given, f"--format={form}")


def calls(model: Path, folder: Path, has_graph: bool) -> Iterator[Job]:
    yield "`load`", functools.partial(vocoder_tpu.load, model)
    vocoder = vocoder_tpu.load(model)
    for seconds in CLIP_SECONDS:
        recording = soundfile.read(folder / f"{seconds}.wav")
        yield f"`mel`, {seconds} s", functools.partial(vocoder.mel, *recording)
        mel = vocoder.mel(*recording)
        yield f"`vocoder(mel)`, {seconds} s", functools.partial(vocoder, mel)
    yield "`many`, that in 11 clips", lambda: list(vocoder.many(np.array_split(mel, 11)))
    chunks = np.array_split(mel, len(mel) // 11)
    yield "`stream`, that by 11 frames", lambda: list(vocoder.stream(chunks))
    if "f0" in vocoder.model.controls:
        yield "`pitch`, that", functools.partial(vocoder.pitch, mel)
    if has_graph:
        gradient = jax.jit(jax.grad(lambda x, params: vocoder.apply(params, x).sum()))
        short = mel[None, :50]
        yield "`apply`'s gradient, 50 frames", lambda: np.asarray(gradient(short, vocoder.params))


def cold_and_warm(job: Callable[[], object], folder: Path) -> str:
    os.environ["JAX_COMPILATION_CACHE_DIR"] = tempfile.mkdtemp(dir=folder)  # For commands.
    times = []
    for _ in range(2):
        began = time.perf_counter()
        job()
        times.append(time.perf_counter() - began)
    return ", ".join(f"{seconds:.2g}" if seconds < 10 else f"{seconds:.0f}" for seconds in times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"of {', '.join([*MODELS, *CONFIGS])}")
    names = parser.parse_args().models or DEFAULT_MODELS
    table: dict[str, dict[str, str]] = {}
    with tempfile.TemporaryDirectory() as root:
        folder, recordings = Path(root), [*map(soundfile.read, sorted(SAMPLE.glob("*.flac")))]
        speech, rate = np.concatenate([audio for audio, _ in recordings]), recordings[0][1]
        for seconds in CLIP_SECONDS:
            soundfile.write(folder / f"{seconds}.wav", speech[: int(seconds * rate)], rate)
        for name in names:
            model, path = make_task(name, jnp.float32).model, Path(tempfile.mkdtemp(dir=folder))
            write_model_folder(epath.Path(path), model, folded_params(name))
            for jobs in (commands, calls):
                for work, job in jobs(path, folder, model.task == "gan"):
                    table.setdefault(work, {})[name] = cold_and_warm(job, folder)
    print(f"| | {' | '.join(names)} |\n|{' --- |' * (len(names) + 1)}")
    for work, cells in table.items():
        print(f"| {work} | {' | '.join(cells.get(name, '') for name in names)} |")


if __name__ == "__main__":
    main()

"""Times this package and its peers, each in its own process, and prints a Markdown table.

    python -m venv peers && peers/bin/pip install -r benchmarks/requirements.txt
    python -m benchmarks.compare --peer-python peers/bin/python [--only train v2 ...]

Vocos and BigVGAN are timed only with --upstream, a folder of clones: see peers/upstream.py.

Times are medians after a warm-up, so they leave out compiling. A ratio above 1 means that we are
faster than the best peer. A CPU computes in float32, and a GPU in bfloat16.
Every process gets huge pages from glibc's allocator.
"""

import argparse
import dataclasses
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.peers.timing import COMPILE_MODES

GENERATORS = {"v1": "HiFi-GAN V1", "v2": "HiFi-GAN V2", "v3": "HiFi-GAN V3", "hift": "HiFT 24k"}
GROUPS = ("train", "peak", *GENERATORS, "wavegru", "commands")
# Our model, a title, its peer's module, and the batches on a CPU and on a GPU.
STEPS = (
    ("v1", "HiFi-GAN V1", "torch_hifigan", (4, 16), (16, 64)),
    ("hift", "HiFT 24k", "torch_hift", (2,), (16,)),
    ("wavegru", "WaveGRU", "torch_wavegru", (32,), (256,)),
)
# Those whose peer is their authors' code: our config, a title, and a step's batch and samples.
UPSTREAM = {
    "vocos": ("vocos", "Vocos", 16, 16_384),
    "bigvgan": ("bigvgan:base_24k", "BigVGAN-base", 4, 8192),
    "bigvgan_v2": ("bigvgan:v2_24k", "BigVGAN-v2", 1, 8192),
}
Row = tuple[str, str, str, str]


@dataclasses.dataclass(frozen=True)
class Bench:
    device: str
    peer_python: str
    compile_all: bool
    clip_seconds: list[float]
    upstream: str | None

    def run(self, python: str, module: str, *arguments: object) -> dict[str, Any]:
        """What the module prints last. If it fails, says why and returns nothing."""
        command = [python, "-m", f"benchmarks.{module}", *map(str, arguments)]
        settings = {"JAX_PLATFORMS": self.device, "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
        root = Path(__file__).parents[1]
        done = subprocess.run(
            command, cwd=root, env=settings | os.environ, capture_output=True, text=True
        )
        if done.returncode:
            print(f"{' '.join(command)} failed:\n{done.stderr[-2000:]}", file=sys.stderr)
            return {}
        return json.loads(done.stdout.splitlines()[-1])

    def ours(self, *arguments: object) -> dict[str, Any]:
        return self.run(sys.executable, "ours", *arguments)

    def peer(self, module: str, *arguments: object) -> Any:
        return self.run(self.peer_python, f"peers.{module}", *arguments).get("seconds")

    @property
    def precision(self) -> list[str]:
        return [] if self.device == "cpu" else ["--bf16"]

    def step(self, model: str, title: str, batch: int, *peer: object) -> Iterator[Row]:
        """`peer` is the module that times the same step in PyTorch, with its arguments."""
        on_cpu = self.device == "cpu"
        # Compiling takes minutes on a CPU, so by default only the smallest batch waits for it.
        cpu_modes = ("default",) if batch <= 4 or self.compile_all else ()
        modes = cpu_modes if on_cpu else COMPILE_MODES
        flags = (f"--batch={batch}", *self.precision)
        ours = self.ours("train", model, *flags).get("seconds")
        job = (*peer, f"--device={self.device}", *flags)
        peers = {"PyTorch": self.peer(*job)}
        peers |= {f"torch.compile ({m})": self.peer(*job, f"--compile={m}") for m in modes}
        yield versus(f"{title} step, batch {batch}", ours, peers)

    def train(self) -> Iterator[Row]:
        for model, title, module, on_cpu, on_gpu in STEPS:
            for batch in on_cpu if self.device == "cpu" else on_gpu:
                yield from self.step(model, title, batch, module)

    def peak(self) -> Iterator[Row]:
        batches = (2, 256) if self.device == "cpu" else (32, 256)
        peak = self.ours("peak", *self.precision).get("rate")
        for model, name, batch in zip(("hift", "wavegru"), ("HiFT 24k", "WaveGRU"), batches):
            work = f"{name} step, batch {batch}"
            step = self.ours("train", model, f"--batch={batch}", *self.precision)
            if not (step and peak):
                yield work, "failed", "", ""
                continue
            rate = step["flops"] / step["seconds"]
            ours = f"{show(step['seconds'])}, {rate / 1e9:.0f} useful GFLOP/s"
            yield work, ours, f"matmul peak {peak / 1e9:.0f} GFLOP/s", f"{rate / peak:.0%}"

    def synthesize(self, model: str, title: str, module: str, *flags: str) -> Iterator[Row]:
        job = (model, "--seconds", *self.clip_seconds)
        ours = self.ours("synthesize", *job).get("seconds")
        peers = {
            "PyTorch": self.peer(module, "torch", *job, *flags),
            "ONNX Runtime": self.peer(module, "onnx", *job, *flags),
        }
        for i, seconds in enumerate(self.clip_seconds):
            times = {name: all_times and all_times[i] for name, all_times in peers.items()}
            yield versus(f"{title}, {seconds:g} s of audio", ours and ours[i], times)

    def against_upstream(self, model: str, title: str, batch: int, samples: int) -> Iterator[Row]:
        clones = f"--upstream={self.upstream}"
        peer = ("upstream", "train", model, f"--segment={samples}", clones)
        yield from self.step(model, title, batch if self.device == "cpu" else 16, *peer)
        if self.device == "cpu":
            yield from self.synthesize(model, title, "upstream", clones)

    def rows(self, group: str) -> Iterator[Row]:
        if group in GENERATORS:
            return self.synthesize(group, GENERATORS[group], "synthesis")
        if group in UPSTREAM:
            return self.against_upstream(*UPSTREAM[group])
        return getattr(self, group)()

    def wavegru(self) -> Iterator[Row]:
        ours = self.ours("synthesize", "wavegru", "--seconds", 1).get("seconds")
        scan = self.run(sys.executable, "peers.scan_wavegru").get("seconds")
        yield versus("WaveGRU, 90% sparse, 1 s of audio", ours and ours[0], {"dense scan": scan})

    def commands(self) -> Iterator[Row]:
        loop = self.run(sys.executable, "workflows", "loop")
        yield versus("`train`, a demo step", loop.get("seconds"), {"bare step": loop.get("bare")})
        whole = self.run(sys.executable, "workflows", "process", "--peer-python", self.peer_python)
        work = "`synthesize`, whole process, V1, 2 s"
        yield versus(work, whole.get("seconds"), {"PyTorch": whole.get("torch")})


def show(seconds: float | None) -> str:
    if seconds is None:
        return "failed"
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def versus(work: str, ours: float | None, peers: dict[str, float | None]) -> Row:
    best = min(filter(None, peers.values()), default=None)
    listed = ", ".join(f"{name} {show(seconds)}" for name, seconds in peers.items())
    return work, show(ours), listed, f"{best / ours:.2f}x" if best and ours else ""


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--only", nargs="+", choices=[*GROUPS, *UPSTREAM], help="which rows to time"
    )
    parser.add_argument("--upstream", type=os.path.abspath, help="holds vocos/ and BigVGAN/")
    parser.add_argument("--peer-python", default=sys.executable, help="a Python that has the peers")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument(
        "--compile-all", action="store_true", help="torch.compile at every CPU batch"
    )
    parser.add_argument(
        "--seconds", type=float, nargs="+", default=[1, 10, 60], help="of GAN clips"
    )
    args = parser.parse_args()
    available = (
        *GROUPS[: None if args.device == "cpu" else 2],
        *(UPSTREAM if args.upstream else ()),
    )
    if not set(args.only or ()) <= set(available):
        parser.error("synthesis is compared only on a CPU, and Vocos and BigVGAN need --upstream")
    # Not resolved: a virtual environment's Python is a link.
    bench = Bench(
        args.device,
        os.path.abspath(args.peer_python),
        args.compile_all,
        args.seconds,
        args.upstream,
    )
    print("| Work | Ours | Peers | Ratio |\n| --- | --- | --- | --- |")
    failed = False
    for group in args.only or available:
        for row in bench.rows(group):
            line = f"| {' | '.join(row)} |"
            print(line, flush=True)
            failed |= "failed" in line
    sys.exit(failed)


if __name__ == "__main__":
    main()

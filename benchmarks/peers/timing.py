"""The one way that every side is timed. It needs only the standard library."""

import statistics
import time
from collections.abc import Callable

LEAST_SECONDS = 1.5
QUEUED_STEPS = 5
COMPILE_MODES = ("default", "reduce-overhead")  # PyTorch's. The second replays CUDA graphs.


def median_seconds(job: Callable[[], object], repeats: int = 1, warm_ups: int = 1) -> float:
    """Times `job` at least `repeats` times, and for at least `LEAST_SECONDS` in all."""
    for _ in range(warm_ups):
        job()
    times: list[float] = []
    while len(times) < repeats or sum(times) < LEAST_SECONDS:
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def step_seconds(run: Callable[[int], object], batch: int, on_cpu: bool) -> float:
    """`run(n)` takes n train steps and waits. An accelerator is kept busy, as in a real run."""
    count = 1 if on_cpu else QUEUED_STEPS
    return median_seconds(lambda: run(count), repeats=2 if on_cpu and batch > 4 else 3) / count

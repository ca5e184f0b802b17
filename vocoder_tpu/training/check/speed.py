"""How fast the devices and the input are, and how much of the chips a step uses."""

import contextlib
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from vocoder_tpu.base.progress import PROGRESS
from vocoder_tpu.datasets.batch import Batch
from vocoder_tpu.datasets.slices import read_ahead
from vocoder_tpu.training import hosts

SECONDS = 2  # About how long each timing lasts.
MOST_ROUNDS = 200
# In bfloat16, by the start of `device_kind`. The first that fits applies.
PEAK_TFLOPS = {"TPU v4": 275, "TPU v5 lite": 197, "TPU v5e": 197, "TPU v5": 459, "TPU v6": 920}


def seconds_each(run: Callable[[int], Any]) -> float:
    """`run(n)` does a thing n times. All hosts do as many, and the slowest sets the pace."""

    def timed(rounds: int) -> float:
        start = time.perf_counter()
        jax.block_until_ready(run(rounds))
        PROGRESS.advance()
        return max(hosts.gather((time.perf_counter() - start) / rounds))

    return timed(min(max(round(SECONDS / timed(2)), 2), MOST_ROUNDS))


def input_seconds(batch_for_step: Callable[[int], Batch]) -> float:
    """For each batch but the first, which waits for connections. They are read as in training."""
    with contextlib.closing(read_ahead(batch_for_step, range(1, MOST_ROUNDS))) as batches:
        next(batches)
        start, count = time.perf_counter(), 0
        for batch in batches:
            jax.block_until_ready(batch)
            count, seconds = count + 1, time.perf_counter() - start
            if seconds > SECONDS:
                break
    return max(hosts.gather(seconds / count))


def peak_flops(dtype: Any) -> tuple[float, str]:
    """Of one device, and where that figure comes from."""
    device = jax.local_devices()[0]
    for kind, peak in PEAK_TFLOPS.items():
        if device.device_kind.startswith(kind):
            return peak * 1e12, "its published peak"
    side = 1024 if device.platform == "cpu" else 8192
    matrix, square = jnp.full((side, side), 1 / side, dtype), jax.jit(lambda x: x @ x)

    def multiply(rounds: int) -> jax.Array:
        product = matrix
        for _ in range(rounds):
            product = square(product)
        return product

    multiply(1).block_until_ready()
    return 2 * side**3 / seconds_each(multiply), "its rate on a large matrix product"


def describe_memory(programs: list[jax.stages.Compiled]) -> str:
    plans: list[Any] = [program.memory_analysis() for program in programs]
    used = max(plan.argument_size_in_bytes + plan.temp_size_in_bytes for plan in plans)
    statistics = jax.local_devices()[0].memory_stats() or {}
    used = max(used, statistics.get("peak_bytes_in_use", 0))
    limit = f" of {statistics['bytes_limit'] / 2**20:,.0f}" if "bytes_limit" in statistics else ""
    return f"{used / 2**20:,.0f}{limit} MiB on each device"

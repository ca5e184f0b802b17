"""XLA's side of the call: reading its call frame, and sharing the items among its threads."""

from errno import ENOMEM
from typing import Any

import jax
from llvmlite import binding
from numba import int64
from numba.core.ccallback import CFunc

from vocoder_tpu.kernels.native import TARGET, kernel, machine, snake
from vocoder_tpu.kernels.native.compiling import cached, inner
from vocoder_tpu.kernels.native.machine import call, fetch_add, floats, on_stack, read, write

# Offsets, in 64-bit words, into the structs of jaxlib's `xla/ffi/api/c_api.h`.
EXTENSION, API, CONTEXT, COUNT, ARGUMENTS, RESULTS = 1, 2, 3, 7, 9, 14  # In XLA_FFI_CallFrame.
DATA = 3  # In XLA_FFI_Buffer.
CREATE_ERROR, SCHEDULE, COUNT_THREADS = 6, 17, 18  # In XLA_FFI_Api.
ERROR_BYTES, SCHEDULE_BYTES, COUNT_BYTES = 28, 40, 32  # The sizes of their structs of arguments.
METADATA, VERSION, API_VERSION = 3, 3, 3 << 32  # Where XLA asks for it, and 0.3.
RESOURCE_EXHAUSTED = 8
SNAKE_ARGUMENTS = 6  # A convolution has more.

# A job is on the heap, as a thread may come to it after the call has returned. The last frees it.
NEXT, DONE, USERS, ITEMS, FRAME, THREADS, FAILED, JOB_WORDS = range(8)

calloc, malloc, free, strerror = map(machine.symbol, ("calloc", "malloc", "free", "strerror"))
yield_core, worker = map(machine.symbol, ("sched_yield", "vocoder_tpu_work"))


def c_function(function: Any) -> CFunc:
    (compiled := cached(CFunc(function, ((int64,), int64), {}, {}))).compile()
    return compiled


@inner
def wait(job: int, items: int) -> None:
    """Only ever for items that a running thread has taken, so it cannot deadlock."""
    while read(job, DONE) < items:
        call(yield_core())


@inner
def data(buffers: int, index: int) -> Any:
    return floats(read(read(buffers, index), DATA), 0)


@inner
def unpack(frame: int) -> tuple[kernel.Plan, kernel.Buffers]:
    given, results = read(frame, ARGUMENTS), read(frame, RESULTS)
    first = data(given, 1), data(given, 2), data(given, 3), data(given, 4), data(given, 5)
    rest = data(given, 6), data(given, 7), data(given, 8), data(results, 0), data(results, 1)
    return kernel.Plan(*kernel.read_plan(data(given, 0))), kernel.Buffers(*(first + rest))


@inner
def run_snake(frame: int) -> None:
    """On the caller's thread: it is brief beside the convolution that follows it."""
    given, results = read(frame, ARGUMENTS), read(frame, RESULTS)
    first = data(given, 1), data(given, 2), data(given, 3), data(given, 4), data(given, 5)
    rest = data(results, 0), data(results, 1)
    buffers = snake.Buffers(*(first + rest))
    snake.run(snake.Sizes(*snake.read_sizes(data(given, 0))), buffers)


@c_function
def work(job: int) -> int:
    scratch, item = 0, fetch_add(job, NEXT, 1)
    while item < read(job, ITEMS):
        plan, buffers = unpack(read(job, FRAME))
        if item < plan.packers:
            kernel.pack(plan, buffers, item)
        elif scratch := scratch or call(malloc(), 4 * plan.scratch + 64):
            wait(job, plan.packers)
            aligned = floats((scratch + 63) & -64, 0)
            kernel.convolve_rows(plan, buffers, item - plan.packers, aligned)
        else:
            wait(job, plan.packers)  # Until then, DONE must count only them.
            write(job, FAILED, 1)
        fetch_add(job, DONE, 1)
        item = fetch_add(job, NEXT, 1)
    call(free(), scratch)
    if fetch_add(job, USERS, -1) == 1:
        call(free(), job)
    return 0


binding.add_symbol("vocoder_tpu_work", work.address)


@c_function
def handle(frame: int) -> int:
    """Returns 0, or an error for JAX to raise."""
    if read(frame, EXTENSION):  # XLA is asking which version of its API this speaks.
        write(read(read(frame, EXTENSION), METADATA), VERSION, API_VERSION)
        return 0
    if read(frame, COUNT) == SNAKE_ARGUMENTS:
        run_snake(frame)
        return 0
    api, context, items = read(frame, API), read(frame, CONTEXT), unpack(frame)[0].items
    job = call(calloc(), JOB_WORDS, 8)
    if job:
        call(read(api, COUNT_THREADS), on_stack(COUNT_BYTES, 0, context, job + 8 * THREADS))
        threads = max(min(read(job, THREADS), items), 1)
        write(job, ITEMS, items)
        write(job, FRAME, frame)
        write(job, USERS, threads + 1)
        for _ in range(threads - 1):
            call(read(api, SCHEDULE), on_stack(SCHEDULE_BYTES, 0, context, worker(), job))
        call(worker(), job)
        wait(job, items)
        failed = read(job, FAILED)
        call(worker(), job)  # With no items left, this only lets go of the job.
        if not failed:
            return 0
    message = call(strerror(), ENOMEM)
    return call(read(api, CREATE_ERROR), on_stack(ERROR_BYTES, 0, message, RESOURCE_EXHAUSTED))


jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(handle.ctypes), platform="cpu")

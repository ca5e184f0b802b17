"""XLA's side of the call: reading its call frame, and sharing the items among its threads.

The offsets count 64-bit words into the structs of `xla/ffi/api/c_api.h`, which only ever grow.
"""

import jax
import numba
from llvmlite import binding

from vocoder_tpu.kernels.native import TARGET
from vocoder_tpu.kernels.native.compiling import cached, inner
from vocoder_tpu.kernels.native.kernel import Buffers, Plan, convolve_rows, pack
from vocoder_tpu.kernels.native.machine import (
    call,
    fetch_add,
    floats,
    int32_reader,
    read,
    symbol,
    write,
)

EXTENSION, API, CONTEXT, ARGUMENTS, RESULTS = 1, 2, 3, 9, 14  # In XLA_FFI_CallFrame.
DATA = 3  # In XLA_FFI_Buffer.
SCHEDULE, COUNT_THREADS = 17, 18  # In XLA_FFI_Api.
COUNT_BYTES, SCHEDULE_BYTES = 32, 40  # The sizes of their structs of arguments.
API_VERSION = 3 << 32  # Major 0, minor 3.

# A job is on the heap, as a thread may come to it after the call has returned. The last frees it.
NEXT, DONE, USERS, ITEMS, FRAME, THREADS, REQUEST, JOB_WORDS = 0, 1, 2, 3, 4, 5, 6, 11

malloc, free, yield_core = symbol("malloc"), symbol("free"), symbol("sched_yield")
worker = symbol("vocoder_tpu_work")
c_function = cached(numba.cfunc, "int64(int64)")
read_plan = int32_reader(len(Plan._fields))


@inner
def wait(job: int, items: int) -> None:
    """Only ever for items that a running thread has taken, so it cannot deadlock."""
    while read(job, DONE) < items:
        call(yield_core())


@inner
def write_all(address: int, words: tuple[int, ...]) -> None:
    for index, word in enumerate(words):
        write(address, index, word)


@inner
def data(buffers: int, index: int) -> int:
    return read(read(buffers, index), DATA)


@inner
def unpack(frame: int) -> tuple[Plan, Buffers]:
    given, results = read(frame, ARGUMENTS), read(frame, RESULTS)
    buffers = Buffers(
        starts=data(given, 1),
        stops=data(given, 2),
        slope=floats(data(given, 3), 0),
        x=floats(data(given, 4), 0),
        kernel=floats(data(given, 5), 0),
        on_kernel=floats(data(given, 6), 0),
        bias=floats(data(given, 7), 0),
        skip=floats(data(given, 8), 0),
        y=floats(data(results, 0), 0),
        packed=floats(data(results, 1), 0),
    )
    return Plan(*read_plan(data(given, 0))), buffers


@c_function
def work(job: int) -> int:
    scratch, item = 0, fetch_add(job, NEXT, 1)
    while item < read(job, ITEMS):
        plan, buffers = unpack(read(job, FRAME))
        if item < plan.packers:
            pack(plan, buffers, item)
        else:
            scratch = scratch or call(malloc(), 4 * plan.scratch + 64)
            wait(job, plan.packers)
            convolve_rows(plan, buffers, item - plan.packers, floats((scratch + 63) & -64, 0))
        fetch_add(job, DONE, 1)
        item = fetch_add(job, NEXT, 1)
    call(free(), scratch)
    if fetch_add(job, USERS, -1) == 1:
        call(free(), job)
    return 0


binding.add_symbol("vocoder_tpu_work", work.address)


@c_function
def handle(frame: int) -> int:
    if read(frame, EXTENSION):  # XLA is asking which version of its API this speaks.
        write(read(read(frame, EXTENSION), 3), 3, API_VERSION)
        return 0
    job, items = call(malloc(), 8 * JOB_WORDS), unpack(frame)[0].items
    api, context, request = read(frame, API), read(frame, CONTEXT), job + 8 * REQUEST
    write_all(job, (0, 0, 0, items, frame, 1))
    write_all(request, (COUNT_BYTES, 0, context, job + 8 * THREADS))
    call(read(api, COUNT_THREADS), request)
    threads = max(min(read(job, THREADS), items), 1)
    write(job, USERS, threads + 1)
    write_all(request, (SCHEDULE_BYTES, 0, context, worker(), job))
    for _ in range(threads - 1):
        call(read(api, SCHEDULE), request)
    call(worker(), job)
    wait(job, items)
    return call(worker(), job)  # With no items left, this only lets go of the job.


jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(handle.ctypes), platform="cpu")

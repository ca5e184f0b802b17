"""Training's input from a simulated corpus, in a stand-in bucket that takes 50 ms a request.

python -m benchmarks.streaming [HOURS [SLICES]]
"""

import multiprocessing
import os
import resource
import sys
import tempfile
import threading
import time

import fsspec

from tests.datasets.simulated_corpus import FOLDER, finish, simulate_shards
from tests.fake_gcs import FakeGcs
from vocoder_tpu.audio.mel import MelSpec
from vocoder_tpu.datasets.batch import SliceShape
from vocoder_tpu.datasets.holdout import split_corpus
from vocoder_tpu.datasets.prepare import DataRequest, prepare
from vocoder_tpu.datasets.slices import Slices, read_ahead

BATCH, SHAPE = 32, SliceShape(32, 13)  # HiFi-GAN V1's.


def use(environment):
    os.environ.update(environment)
    fsspec.config.conf["gcs"] = {"token": "anon"}


def serve(pipe, hours, home):
    """In a process of its own, which answers any message with its count of requests."""
    server = FakeGcs()
    threading.Thread(target=server.serve_forever, daemon=True).start()
    use(server.environment(home))
    finish(simulate_shards(server, hours))
    server.latency = 0.05
    pipe.send(server.environment(home))
    while pipe.recv():
        pipe.send(len(server.requests))


def measure(hours, count, home):
    context = multiprocessing.get_context("spawn")
    pipe, theirs = context.Pipe()
    context.Process(target=serve, args=(theirs, hours, home), daemon=True).start()
    use(pipe.recv() | {"XDG_CACHE_HOME": home, "VOCODER_TPU_DATA_CACHE_GB": "1"})

    def now():
        pipe.send(True)
        return time.perf_counter(), time.process_time(), pipe.recv()

    began = time.perf_counter()
    corpus = prepare(DataRequest(FOLDER), MelSpec(), f0=False)
    slices = Slices(corpus, split_corpus(corpus)[0], SHAPE, BATCH, seed=0)
    warm_up = 256
    batches = read_ahead(lambda s: slices.batch(s, range(BATCH)), range(warm_up + count // BATCH))
    next(batches)
    print(f"The first batch of {hours:,.0f} hours: {time.perf_counter() - began:.1f} s")
    for _ in range(warm_up - 1):
        next(batches)
    start = now()
    count = sum(len(batch.mel) for batch in batches)
    seconds, cpu, requests = (end - begin for begin, end in zip(start, now()))
    print(f"{count / seconds:,.0f} slices/s, and {count / cpu:,.0f} in a second of CPU")
    print(f"{count / requests:.0f} slices a request")
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.1f} GB")
    time.sleep(1)  # For the requests in flight.
    pipe.send(False)


if __name__ == "__main__":
    hours, count = [*map(int, sys.argv[1:]), *(10_000, 100_000)[len(sys.argv) - 1 :]]
    with tempfile.TemporaryDirectory() as home:
        measure(hours, count, home)

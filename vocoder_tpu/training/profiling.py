"""Capturing a few steps for TensorBoard's profiler."""

import os
import tempfile
from pathlib import Path

import jax
from etils import epath

from vocoder_tpu.base.errors import tell
from vocoder_tpu.storage.files import write_whole
from vocoder_tpu.tasks.task import Metrics

WARM_UP_STEPS, PROFILED_STEPS = 10, 5


class Profiler:
    def __init__(self, workdir: epath.Path, steps: range) -> None:
        from clu import profiler

        self._profiler, self._workdir = profiler, workdir
        self._first = min(
            steps.start + WARM_UP_STEPS, max(steps.stop - PROFILED_STEPS, steps.start)
        )
        self._scratch: tempfile.TemporaryDirectory[str] | None = None

    def at(self, step: int, metrics: Metrics) -> None:
        """`metrics` are those of the step before. The devices run behind the host."""
        if step == self._first:
            jax.block_until_ready(metrics)
            self._scratch = tempfile.TemporaryDirectory()  # The workdir may be in a bucket.
            self._profiler.start(self._scratch.name)
        elif step == self._first + PROFILED_STEPS:
            self.finish(metrics)

    def finish(self, metrics: Metrics | None = None) -> None:
        scratch, self._scratch = self._scratch, None
        if scratch is None:
            return
        jax.block_until_ready(metrics)
        self._profiler.stop()
        with scratch as folder:
            for path in filter(Path.is_file, Path(folder).rglob("*")):
                write_whole(self._workdir / os.path.relpath(path, folder), path.read_bytes())
        tell(
            f"Wrote a profile of the steps after {self._first} in {self._workdir}/plugins/profile."
        )

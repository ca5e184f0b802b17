"""The steps of a run that is never kept."""

import dataclasses
import functools
from collections.abc import Hashable
from typing import Any

import jax
import numpy as np

from vocoder_tpu.base.arrays import ceil_div
from vocoder_tpu.base.progress import PROGRESS
from vocoder_tpu.datasets.batch import Batch
from vocoder_tpu.datasets.corpus import Corpus
from vocoder_tpu.datasets.holdout import split_corpus
from vocoder_tpu.datasets.slices import Slices
from vocoder_tpu.tasks.state import State
from vocoder_tpu.tasks.task import Task
from vocoder_tpu.training import hosts
from vocoder_tpu.training.check import numbers, speed
from vocoder_tpu.training.check.flops import useful_flops
from vocoder_tpu.training.mesh import from_local_rows, local_rows, replicated
from vocoder_tpu.training.plan import Plan
from vocoder_tpu.training.programs import Programs
from vocoder_tpu.training.step import ShardedTask
from vocoder_tpu.training.stopping import queued_steps

COMPARED_ROWS = 32  # A pod's whole batch would be too much for one host's CPU.


class Trial:
    def __init__(self, plan: Plan, exact: Task, sharded: ShardedTask, corpus: Corpus) -> None:
        self._plan, self._exact, self.sharded = plan, exact, sharded
        shape, spans = plan.task.slice_shape, split_corpus(corpus)[0]
        self._slices = Slices(corpus, spans, shape, plan.batch_size, plan.seed, plan.augmentation)
        mesh = sharded.mesh
        self._votes = from_local_rows(mesh, np.zeros(len(mesh.local_devices), bool))
        self._gathered = jax.jit(lambda tree: tree, out_shardings=replicated(mesh))
        self._programs = functools.cache(
            lambda size: Programs(dataclasses.replace(plan, batch_size=size), sharded)
        )
        self.stepped_state: State = {}

    def batch(self, step: int, size: int) -> Batch:
        mesh = self.sharded.mesh
        return from_local_rows(mesh, self._slices.batch(step, local_rows(mesh, size)))

    def compare(self, phase: Hashable, step: int) -> list[numbers.Comparison]:
        plan, devices = self._plan, self.sharded.mesh.size
        size = min(plan.batch_size, ceil_div(COMPARED_ROWS, devices) * devices)
        state = self._first_state(step)
        before = jax.tree.map(np.array, self._gathered(state))
        after = self.program(phase, size)(state, self.batch(0, size), self._votes)
        actual, found = jax.device_get(self._gathered(after)), []
        PROGRESS.begin(f"taking the {phase} step on the CPU")
        if hosts.is_primary():
            batch = self._slices.batch(0, range(size))
            expected = numbers.step_on_cpu(self._exact, plan.seed, phase, before, batch)
            found = numbers.compare(actual, expected, numbers.Tolerance.of(plan.task))
        return [numbers.Comparison(**each) for each in hosts.gather(list(map(vars, found)))[0]]

    def time(self, phase: Hashable, step: int) -> float:
        size = self._plan.batch_size
        program, batch = self.program(phase, size), self.batch(0, size)
        self.stepped_state = self._first_state(step)

        def run(rounds: int) -> Any:
            queued = []
            for _ in range(rounds):
                self.stepped_state, metrics = program(self.stepped_state, batch, self._votes)
                queued.append(metrics)
                if len(queued) > queued_steps():
                    jax.block_until_ready(queued.pop(0))
            return queued

        PROGRESS.begin(f"timing the {phase} step")
        return speed.seconds_each(run)

    def flops(self, phase: Hashable) -> float:
        """Of one device, since under `shard_map` a program is one device's."""
        inputs = self.sharded.input_shapes(self._plan.batch_size)
        return useful_flops(functools.partial(self.sharded.step, phase), *inputs)

    def program(self, phase: Hashable, size: int) -> jax.stages.Compiled:
        """The very one that `train` would run at that batch size."""
        return self._programs(size).of(phase)

    def _first_state(self, step: int) -> State:
        """With its count at `step`, so that every loss of the phase applies.

        The weights are fresh, even for a fine-tune. A trained model's L1 losses sit near their
        kinks, where any rounding flips their signs, and two right gradients can be far apart.
        """
        state = self.sharded.init({})
        state["progress"]["step"] = jax.device_put(np.int32(step), replicated(self.sharded.mesh))
        return state

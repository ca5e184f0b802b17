"""The compiled step of each phase. It is made on a thread, while the run does what else it can."""

import functools
from collections.abc import Hashable
from concurrent.futures import Future, ThreadPoolExecutor

import jax
import optax

from vocoder_tpu.base.errors import tell
from vocoder_tpu.base.progress import PROGRESS
from vocoder_tpu.inference.saved_traces import trace_folder, traced_once
from vocoder_tpu.training.plan import Plan
from vocoder_tpu.training.step import ShardedTask


class Programs:
    def __init__(self, plan: Plan, sharded: ShardedTask) -> None:
        self._plan, self._sharded = plan, sharded
        self._programs: dict[Hashable, Future[jax.stages.Compiled]] = {}

    def begin(self, phase: Hashable) -> None:
        if phase not in self._programs:
            thread = ThreadPoolExecutor(1, "compiler")
            self._programs[phase] = thread.submit(self._compile, phase)
            thread.shutdown(wait=False)

    def of(self, phase: Hashable) -> jax.stages.Compiled:
        self.begin(phase)
        if not self._programs[phase].done():
            tell(f"Compiling the {phase} step.")
            PROGRESS.begin(f"compiling the {phase} step")
        return self._programs[phase].result()

    def _compile(self, phase: Hashable) -> jax.stages.Compiled:
        plan, sharded, folder = self._plan, self._sharded, trace_folder()
        if not (plan.packaged_code and folder):
            return sharded.lower(phase, plan.batch_size).compile()
        shapes = sharded.input_shapes(plan.batch_size)
        name = repr((plan.task, plan.seed, phase, dict(sharded.mesh.shape), optax.__version__))
        step = traced_once(functools.partial(sharded.step, phase), shapes, name, folder)
        step.__name__ = "_step"  # As profiles and JAX's cache know it.
        return jax.jit(step, **sharded.placement, donate_argnums=0).lower(*shapes).compile()

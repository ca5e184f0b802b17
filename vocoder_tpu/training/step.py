"""A task's functions, compiled for a mesh. This needs only JAX, Flax and Optax."""

import contextlib
import functools
from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from vocoder_tpu.base.arrays import Params
from vocoder_tpu.datasets.batch import Batch
from vocoder_tpu.kernels.target import Target, lowering_for
from vocoder_tpu.tasks.state import State, inference_params
from vocoder_tpu.tasks.task import Metrics, StepContext, Task
from vocoder_tpu.training import mesh as meshes


class ShardedTask:
    """The state is the task's, with a "progress" item that counts steps and skipped updates."""

    def __init__(self, task: Task, mesh: Mesh, seed: int) -> None:
        self.task, self.mesh, self._seed = task, mesh, seed
        self.data_parallel = meshes.data_parallel_over(mesh)
        self.state_shapes = jax.eval_shape(self._init, {})
        self.shardings = meshes.state_shardings(mesh, self.state_shapes)
        everywhere, by_example = meshes.replicated(mesh), meshes.by_example(mesh)
        self.init = jax.jit(self._init, out_shardings=self.shardings)
        self.placement: dict[str, Any] = {  # Of a step's arguments and results.
            "in_shardings": (self.shardings, by_example, by_example),
            "out_shardings": (self.shardings, everywhere),
        }
        self.step = jax.jit(self._step, static_argnums=0, donate_argnums=1, **self.placement)
        self.inference_params = jax.jit(inference_params, out_shardings=everywhere)
        self.held_out_losses = jax.jit(self._held_out_losses)

    def _key(self, purpose: int) -> jax.Array:
        return jax.random.fold_in(jax.random.key(self._seed), purpose)

    def _init(self, pretrained: State) -> State:
        progress = dict.fromkeys(("step", "skipped", "skipped_in_a_row"), jnp.int32(0))
        return self.task.init(self._key(0), pretrained) | {"progress": progress}

    def _step(
        self, phase: Hashable, state: State, batch: Batch, stop_votes: jax.Array
    ) -> tuple[State, Metrics]:
        """`stop_votes` has a bool for each device. The metric "stop" tells every host of any."""
        state = dict(state)
        progress = state.pop("progress")
        key = jax.random.fold_in(self._key(1), progress["step"])
        context = StepContext(progress["step"], key, phase, self.data_parallel)
        state, metrics = self.task.step(state, batch, context)
        finite = metrics.pop("finite")
        progress = {
            "step": progress["step"] + 1,
            "skipped": progress["skipped"] + ~finite,
            "skipped_in_a_row": jnp.where(finite, 0, progress["skipped_in_a_row"] + 1),
        }
        metrics |= {
            "skipped_updates": progress["skipped"],
            "skipped_in_a_row": progress["skipped_in_a_row"],
            "stop": jnp.any(stop_votes),
        }
        return state | {"progress": progress}, metrics

    def _held_out_losses(self, folded: Params, batch: Batch) -> Metrics:
        """On one device, and with a key that is not the seed's, so that any run can repeat it."""
        key = jax.random.fold_in(jax.random.key(0), 2)
        return self.task.held_out_losses(folded, batch, key, lambda function: function)

    def input_shapes(self, batch_size: int) -> tuple[State, Batch, jax.ShapeDtypeStruct]:
        shape, spec = self.task.slice_shape, self.task.model.mel_spec
        array = functools.partial(jax.ShapeDtypeStruct, dtype=jnp.float32)
        batch = Batch(
            mel=array((batch_size, shape.frames + 2 * shape.context, spec.bands)),
            audio=array((batch_size, shape.frames * spec.hop_length)),
            f0=array((batch_size, shape.frames)) if shape.f0 else None,
        )
        return self.state_shapes, batch, jax.ShapeDtypeStruct((self.mesh.size,), jnp.bool)

    def lower(
        self, phase: Hashable, batch_size: int, platform: Target | None = None
    ) -> jax.stages.Lowered:
        """The step as a program, made from shapes alone."""
        with lowering_for(platform) if platform else contextlib.nullcontext():
            traced = self.step.trace(phase, *self.input_shapes(batch_size))
        return traced.lower(lowering_platforms=(platform,) if platform else None)

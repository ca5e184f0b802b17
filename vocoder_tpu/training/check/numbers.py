"""One step on the devices, in their dtype, against the same step in float32 on one CPU."""

import dataclasses
from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from vocoder_tpu.datasets.batch import Batch
from vocoder_tpu.formats.checkpoints import leaf_name
from vocoder_tpu.kernels.target import lowering_for
from vocoder_tpu.tasks.state import State
from vocoder_tpu.tasks.task import Metrics, Task
from vocoder_tpu.training.mesh import make_mesh
from vocoder_tpu.training.step import ShardedTask

LEAST_LOSS = 0.01  # A smaller one is compared as if it were this large.


@dataclasses.dataclass(frozen=True)
class Tolerance:
    loss: float
    norm: float
    gradient: float

    @staticmethod
    def of(task: Task) -> "Tolerance":
        """An accelerator may round the operands of float32 products too."""
        exact = jax.default_backend() == "cpu" and jnp.dtype(task.model.dtype) == jnp.float32
        return Tolerance(0.002, 0.02, 0.05) if exact else Tolerance(0.05, 0.15, 0.4)


@dataclasses.dataclass(frozen=True)
class Comparison:
    name: str
    error: float  # Relative to float32's value, or to the norm of its gradient.
    limit: float

    @property
    def agrees(self) -> bool:
        return self.error <= self.limit  # Not if it is NaN.


def first_moments(state: State) -> dict[str, list[Any]]:
    """Of each network. After one step from zero, they are a multiple of its gradient."""
    return {
        item.removesuffix("_optimizer"): [
            leaf for at, leaf in jax.tree.leaves_with_path(tree) if "mu" in leaf_name(at).split("/")
        ]
        for item, tree in state.items()
        if item.endswith("_optimizer")
    }


def step_on_cpu(
    task: Task, seed: int, phase: Hashable, state: State, batch: Batch
) -> tuple[State, Metrics]:
    cpu = jax.local_devices(backend="cpu")[0]
    with lowering_for("cpu"), jax.default_device(cpu):
        sharded = ShardedTask(task, make_mesh(len(batch.mel), 1, [cpu]), seed)
        # Copied, as the step overwrites its state.
        state = jax.device_put(jax.tree.map(np.array, state), sharded.shardings)
        return jax.device_get(sharded.step(phase, state, batch, np.zeros(1, bool)))


def compare(
    actual: tuple[State, Metrics], expected: tuple[State, Metrics], tolerance: Tolerance
) -> list[Comparison]:
    (state, metrics), (exact_state, exact_metrics) = actual, expected
    found = []
    for name, exact in exact_metrics.items():
        # Clipping hides a gradient's size from its moments, so its norm is compared too.
        if name.startswith(("loss/", "grad_norm/")):
            error = abs(float(metrics[name] - exact)) / max(abs(float(exact)), LEAST_LOSS)
            limit = tolerance.loss if name.startswith("loss/") else tolerance.norm
            found.append(Comparison(name, error, limit))
    moments = first_moments(state)
    for network, wanted in first_moments(exact_state).items():
        if size := norm(wanted):  # The critics have no gradient before they start.
            gap = norm([ours - theirs for ours, theirs in zip(moments[network], wanted)])
            found.append(Comparison(f"gradient/{network}", gap / size, tolerance.gradient))
    return found


def norm(arrays: list[np.ndarray]) -> float:
    return float(np.sqrt(sum(np.square(array, dtype=np.float64).sum() for array in arrays)))

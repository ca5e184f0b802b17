"""Saving in the background with Orbax, and choosing which checkpoints to keep."""

import contextlib
import dataclasses
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import orbax.checkpoint as ocp
from etils import epath
from jax.sharding import Mesh
from orbax.checkpoint import checkpoint_managers as policies
from orbax.checkpoint import type_handlers

from vocoder_tpu.base.errors import Diverged, Unavailable
from vocoder_tpu.formats import checkpoints
from vocoder_tpu.formats.workdir import CHECKPOINTS
from vocoder_tpu.storage.files import is_remote
from vocoder_tpu.tasks.state import State
from vocoder_tpu.training.mesh import replicated
from vocoder_tpu.training.step import ShardedTask


@functools.cache
def checksums_on(mesh: Mesh) -> Callable[[State], dict[str, jax.Array]]:
    return jax.jit(checkpoints.checksums, out_shardings=replicated(mesh))


@dataclasses.dataclass
class BestOnEachMeasure(policies.PreservationPolicy):
    """Keeps the lowest held-out loss among those that were measured on the same slices.

    A run that resumes with another segment length gets other slices, whose losses may all be lower.
    """

    def should_preserve(self, checkpoints: Sequence[Any], *, context: Any) -> list[bool]:
        evaluated = [each for each in checkpoints if each.metrics]
        evaluated.sort(key=lambda each: each.metrics["loss"], reverse=True)
        # Each measure's best comes last. The first release named no measure.
        best = {each.metrics.get("measured_on"): each.step for each in evaluated}
        return [each.step in best.values() for each in checkpoints]


class Saver:
    """Keeps the latest few checkpoints, and the best of those that were evaluated."""

    def __init__(
        self, workdir: epath.Path, sharded: ShardedTask, keep: int, measured_on: str
    ) -> None:
        self._folder, self._measured_on = workdir / CHECKPOINTS, measured_on
        self._checksums = checksums_on(sharded.mesh)
        options = ocp.CheckpointManagerOptions(
            preservation_policy=policies.AnyPreservationPolicy(
                [policies.LatestN(keep), BestOnEachMeasure()]
            ),
            # Without it Orbax stores no metrics, and a restart forgets the best.
            best_fn=operator.itemgetter("loss"),
            best_mode="min",
        )
        # One replica writes each array. Sharing that among the replicas, as Orbax does by default,
        # slices every array on every device while training waits.
        arrays = type_handlers.create_type_handler_registry(
            (jax.Array, type_handlers.ArrayHandler(use_replica_parallel=False))
        )
        handlers: dict[str, Any] = {
            item: ocp.PyTreeCheckpointHandler(type_handler_registry=arrays)
            for item in sharded.state_shapes
        }
        handlers[checkpoints.CHECKSUMS] = ocp.JsonCheckpointHandler()
        with self._explained():
            self._manager = ocp.CheckpointManager(
                self._folder, options=options, item_handlers=handlers
            )

    def save(self, step: int, state: State, held_out_loss: float | None) -> None:
        """Returns once the state has left the devices."""
        sums = {item: int(value) for item, value in self._checksums(state).items()}
        items = {item: ocp.args.PyTreeSave(tree) for item, tree in state.items()}
        args = ocp.args.Composite(**items, **{checkpoints.CHECKSUMS: ocp.args.JsonSave(sums)})
        metrics = {"loss": held_out_loss, "measured_on": self._measured_on}
        with self._explained():
            self._manager.save(
                step, args=args, metrics=None if held_out_loss is None else metrics, force=True
            )

    def check(self) -> None:
        """Raises if the save in the background has failed."""
        with self._explained():
            self._manager.check_for_errors()

    def __enter__(self) -> "Saver":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        """Waits for the last save, unless a failure means that another host may never join in."""
        if kind in (None, Diverged):
            with self._explained():
                self._manager.close()

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # TensorStore reports a full disk as a ValueError.
            cause = str(error).partition("\n")[0].partition(" [")[0][-300:]
            suspect = "access to the bucket" if is_remote(self._folder) else "for a full disk"
            raise Unavailable(
                f"Could not save a checkpoint in {self._folder} ({cause}). The earlier ones are "
                f"whole. Check {suspect}, then run the same command to resume."
            ) from error

"""Saving in the background with Orbax, and choosing which checkpoints to keep."""

import contextlib
import dataclasses
import functools
import json
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any

import jax
import orbax.checkpoint as ocp
from etils import epath
from jax.sharding import Mesh
from orbax.checkpoint import checkpoint_managers as policies
from orbax.checkpoint import type_handlers

from vocoder_tpu.base.errors import Diverged, Unavailable
from vocoder_tpu.formats import checkpoints
from vocoder_tpu.formats.scores import Scores, as_json, best_of_each_measure, read_scores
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
    """Scores of other clips, or of another kind, may all be higher. They displace nothing."""

    scores: dict[int, Scores]

    def should_preserve(self, checkpoints: Sequence[Any], *, context: Any) -> list[bool]:
        best = best_of_each_measure(self.scores).values()
        return [each.step in best for each in checkpoints]


class ScoresHandler(ocp.JsonCheckpointHandler):
    """Writes scores that are still to come. The checkpoint is not whole until they have."""

    async def async_save(self, directory: epath.Path, item: Any = None, args: Any = None) -> Any:
        async def write() -> None:
            if args.scores:
                content = json.dumps(as_json(args.scores.result()))
                (directory / "metadata").write_text(content)

        return [ocp.future.CommitFutureAwaitingContractedSignals(write())]


@ocp.args.register_with_handler(ScoresHandler, for_save=True, for_restore=True)
@dataclasses.dataclass
class ScoresSave(ocp.args.CheckpointArgs):
    scores: Future[Scores | None] | None = None


class Saver:
    """Keeps the latest few checkpoints, and the best. Only the primary host scores and deletes."""

    def __init__(self, workdir: epath.Path, sharded: ShardedTask, keep: int) -> None:
        self._folder, self._scores = workdir / CHECKPOINTS, read_scores(workdir)
        self._awaited: dict[int, Future[Scores | None]] = {}
        self._checksums = checksums_on(sharded.mesh)
        kept = [policies.LatestN(keep), BestOnEachMeasure(self._scores)]
        options = ocp.CheckpointManagerOptions(
            preservation_policy=policies.AnyPreservationPolicy(kept)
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
        handlers[checkpoints.SCORES] = ScoresHandler()
        with self._explained():
            self._manager = ocp.CheckpointManager(
                self._folder, options=options, item_handlers=handlers
            )

    def save(self, step: int, state: State, scores: Future[Scores | None] | None) -> None:
        """Returns once the state has left the devices."""
        self._awaited |= {step: scores} if scores else {}
        # This step is kept anyway, as the latest. The one before must not be deleted unheard.
        for each in [each for each, late in self._awaited.items() if each < step or late.done()]:
            if (arrived := self._awaited.pop(each).result()) and arrived.is_finite:
                self._scores[each] = arrived
        sums = {item: int(value) for item, value in self._checksums(state).items()}
        items: dict[str, Any] = {item: ocp.args.PyTreeSave(tree) for item, tree in state.items()}
        items[checkpoints.CHECKSUMS] = ocp.args.JsonSave(sums)
        items[checkpoints.SCORES] = ScoresSave(scores)
        with self._explained():
            self._manager.save(step, args=ocp.args.Composite(**items), force=True)

    def wait(self) -> None:
        with self._explained():
            self._manager.wait_until_finished()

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

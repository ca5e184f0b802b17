"""Saving in the background with Orbax, and resuming from the newest checkpoint that is whole."""

import contextlib
import operator
import time
from collections.abc import Iterator

import jax
import orbax.checkpoint as ocp
from etils import epath
from orbax.checkpoint import checkpoint_managers as policies

from vocoder_tpu.base.errors import Diverged, Unavailable, require, tell
from vocoder_tpu.formats import checkpoints
from vocoder_tpu.formats.workdir import CHECKPOINTS, SET_ASIDE
from vocoder_tpu.storage.files import is_remote, move_folder
from vocoder_tpu.tasks.state import State
from vocoder_tpu.training import hosts
from vocoder_tpu.training.mesh import place, replicated
from vocoder_tpu.training.step import ShardedTask


def resume(workdir: epath.Path, sharded: ShardedTask, keep: int) -> tuple[int, State | None]:
    """The newest step that every host can read, with its state. A new run has none."""
    steps = hosts.gather(checkpoints.finished_steps(workdir))[0]
    step, saved = 0, None
    # Beyond the latest few lies only the best, which may be days older.
    for step in steps[: max(keep, 2)]:
        with hosts.together():
            saved = checkpoints.read_if_whole(workdir, step)
        if all(hosts.gather(saved is not None)):
            break
    else:
        require(not steps, checkpoints.none_readable(workdir))
    with hosts.together():
        if hosts.is_primary():
            set_aside(workdir, after=step)
    if saved is None:
        return 0, None
    return step, place(in_structure_of(sharded.state_shapes, saved), sharded.shardings)


def in_structure_of(shapes: State, saved: State) -> State:
    """Orbax gives dicts and lists back for Optax's tuples. Leaves are matched by their path."""

    def name(path: jax.tree_util.KeyPath) -> str:
        return jax.tree_util.keystr(path, simple=True, separator="/")

    leaves = {name(path): leaf for path, leaf in jax.tree.leaves_with_path(saved)}

    def find(path: jax.tree_util.KeyPath, shape: jax.ShapeDtypeStruct) -> object:
        leaf = leaves.get(name(path))
        fits = leaf is not None and (leaf.shape, leaf.dtype) == (shape.shape, shape.dtype)
        require(fits, f"The checkpoint's {name(path)} does not fit this run. Use another workdir.")
        return leaf

    return jax.tree.map_with_path(find, shapes)


def set_aside(workdir: epath.Path, after: int) -> None:
    """Moves unfinished and damaged checkpoints out of the way of Orbax, which would delete them."""
    folder = workdir / CHECKPOINTS
    for path in list(folder.iterdir()) if folder.exists() else []:
        step = path.name.partition(".")[0]
        if step.isdigit() and int(step) > after:
            destination = workdir / SET_ASIDE / f"{step}-{time.time_ns()}"
            tell(f"Checkpoint {step} is damaged or unfinished. It is kept in {destination}.")
            move_folder(path, destination)


class Saver:
    """Keeps the latest few checkpoints, and the best of those that were evaluated."""

    def __init__(self, workdir: epath.Path, sharded: ShardedTask, keep: int) -> None:
        self._folder = workdir / CHECKPOINTS
        loss_of = operator.itemgetter("loss")
        best = policies.BestN(
            get_metric_fn=loss_of,
            reverse=True,
            n=1,
            keep_checkpoints_without_metrics=False,
        )
        options = ocp.CheckpointManagerOptions(
            preservation_policy=policies.AnyPreservationPolicy([policies.LatestN(keep), best]),
            best_fn=loss_of,  # Without it Orbax stores no metrics, and a restart forgets the best.
            best_mode="min",
        )
        with self._explained():
            self._manager = ocp.CheckpointManager(self._folder, options=options)
        self._checksums = jax.jit(
            lambda state: {item: checkpoints.checksum(tree) for item, tree in state.items()},
            out_shardings=replicated(sharded.mesh),
        )

    def save(self, step: int, state: State, held_out_loss: float | None) -> None:
        """Returns once the state has left the devices."""
        sums = {item: int(value) for item, value in self._checksums(state).items()}
        items = {item: ocp.args.PyTreeSave(tree) for item, tree in state.items()}
        args = ocp.args.Composite(**items, **{checkpoints.CHECKSUMS: ocp.args.JsonSave(sums)})
        metrics = None if held_out_loss is None else {"loss": held_out_loss}
        with self._explained():
            self._manager.save(step, args=args, metrics=metrics, force=True)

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

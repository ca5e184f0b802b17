"""Resuming from the newest checkpoint that is whole, and setting aside those that are not."""

import time
from collections.abc import Callable

import jax
from etils import epath

from vocoder_tpu.base.errors import require, tell
from vocoder_tpu.formats import checkpoints
from vocoder_tpu.formats.checkpoints import DamagedCheckpoint, leaf_name
from vocoder_tpu.formats.workdir import CHECKPOINTS, SET_ASIDE
from vocoder_tpu.storage.files import move_folder
from vocoder_tpu.tasks.state import State
from vocoder_tpu.training import hosts
from vocoder_tpu.training.mesh import replicated
from vocoder_tpu.training.saving import checksums_on
from vocoder_tpu.training.step import ShardedTask


def resume(
    workdir: epath.Path, steps: list[int], sharded: ShardedTask, keep: int
) -> tuple[int, State | None]:
    """The first of the saved `steps` that every host can read, with its state, if there are any."""
    step, state = 0, None
    # Beyond the latest few lies only the best, which may be days older.
    for step in steps[: max(keep, 2)]:
        if (state := restore_if_whole(workdir, step, sharded)) is not None:
            break
    else:
        require(not steps, checkpoints.none_readable(workdir))
    with hosts.together():
        if hosts.is_primary():
            set_aside_unusable(workdir, resumed=step)
    return step, state


def restore_if_whole(workdir: epath.Path, step: int, sharded: ShardedTask) -> State | None:
    """Reads straight onto the devices. If any host meets damage, every host gets None."""
    shardings = {leaf_name(at): each for at, each in jax.tree.leaves_with_path(sharded.shardings)}
    everywhere = replicated(sharded.mesh)
    saved: State = {}
    expected: dict[str, int] = {}

    def read() -> None:
        state, sums = checkpoints.read_unverified(
            workdir, step, placement=lambda name: shardings.get(name, everywhere)
        )
        saved.update(state)
        expected.update(sums)

    def verify() -> None:
        checkpoints.verify(workdir, step, checksums_on(sharded.mesh)(saved), expected)

    # Summing takes every host's devices, so none starts it until all have read.
    whole = succeeds_on_every_host(read) and succeeds_on_every_host(verify)
    return in_structure_of(sharded.state_shapes, saved) if whole else None


def succeeds_on_every_host(attempt: Callable[[], None]) -> bool:
    whole = True
    with hosts.together():
        try:
            attempt()
        except DamagedCheckpoint as damage:
            tell(f"{damage} Trying the one before.")
            whole = False
    return all(hosts.gather(whole))


def in_structure_of(shapes: State, saved: State) -> State:
    """Orbax gives dicts and lists back for Optax's tuples. Leaves are matched by their name."""
    leaves = {leaf_name(path): leaf for path, leaf in jax.tree.leaves_with_path(saved)}

    def find(path: jax.tree_util.KeyPath, shape: jax.ShapeDtypeStruct) -> object:
        name = leaf_name(path)
        leaf = leaves.get(name)
        fits = leaf is not None and (leaf.shape, leaf.dtype) == (shape.shape, shape.dtype)
        require(fits, f"The checkpoint's {name} does not fit this run. Use another --workdir.")
        return leaf

    return jax.tree.map_with_path(find, shapes)


def set_aside_unusable(workdir: epath.Path, resumed: int) -> None:
    """Moves away the checkpoints that Orbax would delete as unfinished, or would fail on."""
    folder = workdir / CHECKPOINTS
    for path in list(folder.iterdir()) if folder.exists() else []:
        step = path.name.partition(".")[0]
        if step.isdigit() and (int(step) > resumed or not checkpoints.has_whole_records(path)):
            destination = workdir / SET_ASIDE / f"{step}-{time.time_ns()}"
            tell(f"Checkpoint {step} is damaged or unfinished. It is kept in {destination}.")
            move_folder(path, destination)

"""Reading Orbax checkpoints. Each entry of the state is an item, and "checksums" covers them."""

import contextlib
import json
import time
from collections.abc import Callable, Collection, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from vocoder_tpu.base.arrays import Array
from vocoder_tpu.base.errors import BucketFailure, Refusal, name_some, tell
from vocoder_tpu.formats.workdir import CHECKPOINTS
from vocoder_tpu.storage.files import local_folder

CHECKSUMS = "checksums"
SCORES = "scores"
SCORES_FILE = f"{SCORES}/metadata"
HELD_OUT_LOSS_FILE = "metrics/metrics"  # What the first release has in its place.
DELETING_SECONDS = 3  # Training deletes a checkpoint file by file, which can take this long.

# From a leaf's name, such as "model/input/kernel", to the devices that should hold it.
Placement = Callable[[str], jax.sharding.Sharding]


class DamagedCheckpoint(Exception):
    pass


class MissingCheckpoint(Refusal):
    """It was never saved, or training has deleted it to make room for later ones."""


def checksum(tree: Any) -> Array:
    """The wrapped sum of every value's bits: the same on any mesh, and in NumPy.

    Orbax notices a missing or shortened file, but not changed bytes within an array.
    """
    xp: Any = np if isinstance(jax.tree.leaves(tree)[0], np.ndarray) else jnp
    bits = [leaf.view(f"uint{8 * leaf.dtype.itemsize}") for leaf in jax.tree.leaves(tree)]
    return xp.sum(xp.stack([xp.sum(leaf, dtype=np.uint32) for leaf in bits]), dtype=np.uint32)


def checksums(state: dict[str, Any]) -> dict[str, Array]:
    return {item: checksum(tree) for item, tree in state.items()}


def leaf_name(path: jax.tree_util.KeyPath) -> str:
    """The same for Optax's tuples as for the dicts and lists that Orbax gives back for them."""
    return jax.tree_util.keystr(path, simple=True, separator="/")


def finished_steps(workdir: epath.Path) -> list[int]:
    """Newest first."""
    folder = workdir / CHECKPOINTS
    steps = [path for path in folder.iterdir() if path.name.isdigit()] if folder.exists() else []
    finished = [int(path.name) for path in steps if ocp.utils.is_checkpoint_finalized(path)]
    return sorted(finished, reverse=True)


def read_checkpoint(
    workdir: epath.Path, step: int, items: Collection[str] | None = None
) -> dict[str, Any]:
    """Those of `items` that the checkpoint has, or all, as NumPy arrays in plain containers."""
    state, expected = read_unverified(workdir, step, items)
    verify(workdir, step, checksums(state), expected)
    return state


def read_unverified(
    workdir: epath.Path,
    step: int,
    items: Collection[str] | None = None,
    placement: Placement | None = None,
) -> tuple[dict[str, Any], dict[str, int]]:
    """The state, and the checksums that it should have.

    It waits for no other host, so one that meets damage cannot leave the others hanging.
    """
    folder = workdir / CHECKPOINTS / str(step)
    with damage_explained(workdir, step):
        if not has_whole_records(folder):
            raise ValueError("its metadata is not JSON")
        expected = json.loads((folder / CHECKSUMS / "metadata").read_bytes())
        wanted = [item for item in expected if items is None or item in items]
        return {item: read_item(folder / item, placement) for item in wanted}, expected


def has_whole_records(folder: epath.Path) -> bool:
    """The state does not need these files, but the choice of which checkpoints to keep does."""
    try:
        for record in ("_CHECKPOINT_METADATA", SCORES_FILE, HELD_OUT_LOSS_FILE):
            if (folder / record).exists():
                json.loads((folder / record).read_bytes())
    except ValueError:
        return False
    return True


def read_item(folder: epath.Path, placement: Placement | None) -> Any:
    def restore_args(path: jax.tree_util.KeyPath, _: Any) -> ocp.RestoreArgs:
        if placement is None:
            return ocp.RestoreArgs(restore_type=np.ndarray)
        return ocp.ArrayRestoreArgs(sharding=placement(f"{folder.name}/{leaf_name(path)}"))

    # From a download, as TensorStore raises the same ValueError for a failed request as for damage.
    with local_folder(folder) as local:
        handler = ocp.PyTreeCheckpointHandler()
        args = jax.tree.map_with_path(restore_args, handler.metadata(local).tree)
        restored = handler.restore(local, args=ocp.args.PyTreeRestore(restore_args=args))
    return restored if placement else jax.tree.map(np.asarray, restored)


def verify(
    workdir: epath.Path, step: int, found: dict[str, Array], expected: dict[str, int]
) -> None:
    wrong = [item for item in found if int(found[item]) != expected[item]]
    with damage_explained(workdir, step):
        if wrong:
            raise ValueError(f"the checksum of {wrong[0]} is wrong")


@contextlib.contextmanager
def damage_explained(workdir: epath.Path, step: int) -> Iterator[None]:
    """Tells a damaged checkpoint from a deleted one, and from a failure of the machine."""
    try:
        yield
    except (MemoryError, BucketFailure, jax.errors.JaxRuntimeError):
        raise
    except Exception as error:  # Orbax and TensorStore raise many kinds, and bare Exception too.
        if isinstance(error, OSError) and not isinstance(error, FileNotFoundError):
            raise  # The disk failed, which says nothing of the checkpoint.
        require_not_deleted(workdir, step)
        cause = str(error).partition("\n")[0][:120]
        folder = workdir / CHECKPOINTS / str(step)
        raise DamagedCheckpoint(f"Checkpoint {folder} is damaged ({cause}).") from error


def require_not_deleted(workdir: epath.Path, step: int) -> None:
    steps = finished_steps(workdir)
    if step in steps[1:]:  # The newest is never deleted.
        time.sleep(DELETING_SECONDS)
        steps = finished_steps(workdir)
    if step not in steps:
        raise MissingCheckpoint(
            f"{workdir} has no checkpoint at step {step}. Training keeps only the latest few and "
            f"the best. Choose from the steps that it has: {name_some(steps) or 'none yet'}."
        )


def read_latest(
    workdir: epath.Path, items: Collection[str] | None = None
) -> tuple[int, dict[str, Any]]:
    """The newest checkpoint that is whole, with its step. Training may be running meanwhile."""
    tried = []
    while steps := [step for step in finished_steps(workdir) if step not in tried]:
        tried.append(steps[0])
        try:
            return steps[0], read_checkpoint(workdir, steps[0], items)
        except DamagedCheckpoint as damage:
            tell(f"{damage} Trying the one before.")
        except MissingCheckpoint:
            continue  # Training has saved a later one.
    raise Refusal(none_readable(workdir))


def none_readable(workdir: epath.Path) -> str:
    return (
        f"{workdir} has no recent checkpoint that can be read. Nothing was changed. Train until "
        f"one is saved, restore one from a copy, or move damaged ones out of {CHECKPOINTS}/."
    )

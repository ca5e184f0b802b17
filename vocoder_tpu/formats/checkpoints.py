"""Reading Orbax checkpoints. Each entry of the state is an item, and "checksums" covers them."""

import json
from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from vocoder_tpu.base.arrays import Array
from vocoder_tpu.base.errors import BucketFailure, Refusal, tell
from vocoder_tpu.formats.workdir import CHECKPOINTS
from vocoder_tpu.storage.files import local_folder

CHECKSUMS = "checksums"


class DamagedCheckpoint(Exception):
    pass


def checksum(tree: Any) -> Array:
    """The wrapped sum of every value's bits: the same on any mesh, and in NumPy.

    Orbax notices a missing or shortened file, but not changed bytes within an array.
    """
    xp: Any = np if isinstance(jax.tree.leaves(tree)[0], np.ndarray) else jnp
    bits = [leaf.view(f"uint{8 * leaf.dtype.itemsize}") for leaf in jax.tree.leaves(tree)]
    return xp.sum(xp.stack([xp.sum(leaf, dtype=np.uint32) for leaf in bits]), dtype=np.uint32)


def finished_steps(workdir: epath.Path) -> list[int]:
    """Newest first."""
    folder = workdir / CHECKPOINTS
    steps = [path for path in folder.iterdir() if path.name.isdigit()] if folder.exists() else []
    return sorted(
        (int(p.name) for p in steps if ocp.utils.is_checkpoint_finalized(p)), reverse=True
    )


def read_checkpoint(
    workdir: epath.Path, step: int, items: Collection[str] | None = None
) -> dict[str, Any]:
    """Those of `items` that the checkpoint has, or all, as NumPy arrays in plain containers.

    It waits for no other host, so one that meets damage cannot leave the others hanging.
    """
    folder = workdir / CHECKPOINTS / str(step)
    handler = ocp.PyTreeCheckpointHandler()
    as_numpy = ocp.RestoreArgs(restore_type=np.ndarray)
    state = {}
    try:
        # Orbax's manager fails on these, though the state does not need them.
        for record in (folder / "_CHECKPOINT_METADATA", folder / "metrics" / "metrics"):
            if record.exists():
                json.loads(record.read_bytes())
        for item, expected in json.loads((folder / CHECKSUMS / "metadata").read_bytes()).items():
            if items is None or item in items:
                # TensorStore raises the same ValueError for a failed request as for damage.
                with local_folder(folder / item) as local:
                    args = jax.tree.map(lambda _: as_numpy, handler.metadata(local).tree)
                    restored = handler.restore(
                        local, args=ocp.args.PyTreeRestore(restore_args=args)
                    )
                state[item] = jax.tree.map(np.asarray, restored)
                if checksum(state[item]) != expected:
                    raise ValueError(f"the checksum of {item} is wrong")
    except (MemoryError, BucketFailure):
        raise
    except Exception as error:  # Orbax and TensorStore raise many kinds, and bare Exception too.
        if isinstance(error, OSError) and not isinstance(error, FileNotFoundError):
            raise  # The disk failed, which says nothing of the checkpoint.
        cause = str(error).partition("\n")[0][:120]
        raise DamagedCheckpoint(f"Checkpoint {folder} is damaged ({cause}).") from error
    return state


def read_if_whole(
    workdir: epath.Path, step: int, items: Collection[str] | None = None
) -> dict[str, Any] | None:
    try:
        return read_checkpoint(workdir, step, items)
    except DamagedCheckpoint as damage:
        tell(f"{damage} Trying the one before.")
        return None


def read_latest(
    workdir: epath.Path, items: Collection[str] | None = None
) -> tuple[int, dict[str, Any]]:
    """The newest checkpoint that is whole, with its step."""
    for step in finished_steps(workdir):
        if (state := read_if_whole(workdir, step, items)) is not None:
            return step, state
    raise Refusal(none_readable(workdir))


def none_readable(workdir: epath.Path) -> str:
    return (
        f"{workdir} has no recent checkpoint that can be read. Nothing was changed. Train until "
        f"one is saved, restore one from a copy, or move damaged ones out of {CHECKPOINTS}/."
    )

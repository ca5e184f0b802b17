"""Saving and restoring where the run will, without touching one that is there."""

import contextlib
import dataclasses
import time
import uuid

import jax
from etils import epath

from vocoder_tpu.storage.files import filesystem_of
from vocoder_tpu.tasks.state import State
from vocoder_tpu.training import hosts
from vocoder_tpu.training.resuming import restore_if_whole
from vocoder_tpu.training.saving import Saver
from vocoder_tpu.training.step import ShardedTask


@dataclasses.dataclass(frozen=True)
class RoundTrip:
    bytes: int
    stall_seconds: float  # For which training would wait.
    save_seconds: float
    restore_seconds: float
    whole: bool  # Whether what came back has the checksums of what was on the devices.


def save_and_restore(workdir: epath.Path, sharded: ShardedTask, state: State) -> RoundTrip:
    scratch = workdir / f".check-{hosts.gather(uuid.uuid4().hex)[0]}"
    try:
        with Saver(scratch, sharded, keep=1) as saver:
            saver.save(1, state, None)  # The first also compiles, and opens connections.
            saver.wait()
            start = time.perf_counter()
            saver.save(2, state, None)
            released = time.perf_counter()
        saved = time.perf_counter()
        whole = restore_if_whole(scratch, 2, sharded) is not None
        restored = time.perf_counter()
    finally:
        if hosts.is_primary():
            filesystem, name = filesystem_of(scratch)
            with contextlib.suppress(FileNotFoundError):
                filesystem.rm(name, recursive=True)
    size = sum(leaf.nbytes for leaf in jax.tree.leaves(state))
    return RoundTrip(size, released - start, saved - start, restored - saved, whole)

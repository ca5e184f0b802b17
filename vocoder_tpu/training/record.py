"""Keeping a workdir's record, and refusing to mix two runs in one workdir."""

import importlib.metadata
import platform
from typing import Any

import jax
from etils import epath
from jax.sharding import Mesh

from vocoder_tpu.base.differences import differences
from vocoder_tpu.base.errors import name_some, require, tell
from vocoder_tpu.formats.checkpoints import finished_steps
from vocoder_tpu.formats.workdir import (
    CHECKPOINTS,
    EVENTS,
    METRICS_FILE,
    RECORD_FILE,
    RunRecord,
    read_record,
    write_record,
)
from vocoder_tpu.tasks.recipe import with_added_fields

PACKAGES = ("vocoder-tpu", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")


def versions() -> dict[str, str]:
    return {name: importlib.metadata.version(name) for name in PACKAGES}


def describe_devices(mesh: Mesh) -> str:
    return f"{mesh.size} x {mesh.devices.flat[0].device_kind}, {jax.process_count()} host(s)"


def run_to_continue(workdir: epath.Path) -> RunRecord | None:
    """None if nothing has been saved, so that a run that failed at once can be put right."""
    record = read_record(workdir)
    if record is None:
        names = [path.name for path in workdir.iterdir()] if workdir.exists() else []
        foreign = [name for name in names if name.startswith((CHECKPOINTS, EVENTS, METRICS_FILE))]
        require(
            not foreign,
            f"{workdir} holds {name_some(foreign, 3)} of something else. Use another --workdir.",
        )
    return record if finished_steps(workdir) else None


def require_same_run(
    workdir: epath.Path, record: RunRecord | None, identity: dict[str, Any]
) -> None:
    if record:
        saved = with_added_fields(record.identity)
        changes = differences({key: saved.get(key) for key in identity}, identity)
        require(
            not changes,
            f"{workdir} holds a run with another {name_some(changes, 4)} (saved vs given). Give "
            f"the flags that it was started with; --config={workdir / RECORD_FILE} is the config "
            "that it had. Or use another --workdir, with --init_from to build on it.",
        )


def record_launch(
    workdir: epath.Path, record: RunRecord, config: dict[str, Any], mesh: Mesh, step: int
) -> None:
    launch = {
        "step": step,
        "config": config,
        "versions": versions() | {"python": platform.python_version()},
        "mesh": dict(mesh.shape),
        "devices": describe_devices(mesh),
    }
    if record.launches:
        previous = record.launches[-1]
        # A field that a later release added is no change of the user's.
        # A change in `finetune` shows in the field that it replaces, if it counts at all.
        for change in differences(previous["config"], config | {"finetune": {}}, shared_only=True):
            tell(f"The config has changed since the last start, in {change}.")
        if not differences(previous | {"step": step}, launch):
            return
    write_record(workdir, RunRecord(record.identity, [*record.launches, launch]))

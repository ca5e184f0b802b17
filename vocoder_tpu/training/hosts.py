"""Starting several hosts together, and checking that they mean the same run."""

import contextlib
import dataclasses
import itertools
import json
import os
import re
import signal
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from etils import epath
from jax.experimental import multihost_utils
from orbax.checkpoint import multihost

from vocoder_tpu.base.differences import differences
from vocoder_tpu.base.errors import Explained, Refusal, Unavailable, require
from vocoder_tpu.storage.files import write_whole

PCI_DEVICES = Path("/sys/bus/pci/devices")
# The lines of a device's `uevent` that mark a TPU. They are in a file that run.sh reads too.
TPU_PCI_IDS = set(Path(__file__).with_name("tpu_pci_ids.txt").read_text().split())
JOIN_SECONDS = 1800  # Hosts install their environments at different speeds.
HEARTBEAT_SECONDS = 30  # A host that is silent this long is dead, and the others exit.
WAIT_MS = 7 * 24 * 3600 * 1000  # A live host may prepare data for as long as it needs.

_meetings = itertools.count()


@dataclasses.dataclass(frozen=True)
class Cluster:
    """How hosts find each other, off a TPU pod."""

    coordinator_address: str
    num_processes: int
    process_id: int


def join(cluster: Cluster | None) -> None:
    """Comes before any other use of JAX."""
    if cluster:
        # Detection asks the cloud's metadata server, which only a TPU VM is sure to have.
        connect(**dataclasses.asdict(cluster), cluster_detection_method="deactivate")
    elif on_tpu():
        if not listed_alone():
            with contextlib.suppress(ValueError):  # JAX found no pod, so this host may be alone.
                return connect()
        require(
            jax.process_count() == 1,
            "This TPU has several hosts, but JAX cannot tell where they are. Give each one "
            "--coordinator_address=HOST:PORT, --num_processes=N and --process_id=I.",
        )


def on_tpu() -> bool:
    has_chip = any(
        TPU_PCI_IDS & {*path.read_text().split()} for path in PCI_DEVICES.glob("*/uevent")
    )
    return has_chip and os.environ.get("JAX_PLATFORMS") != "cpu"


def listed_alone() -> bool:
    """Whether the environment lists this TPU's hosts, and names no second one.

    Kaggle's and Colab's do. JAX takes any such list for a Kubernetes cluster, so it would ask a
    metadata server that is not there, or wait for a host called "local".
    """
    listed = os.environ.get("TPU_PROCESS_ADDRESSES", os.environ.get("TPU_WORKER_HOSTNAMES"))
    if listed is None or os.environ.get("TPU_PROCESS_ADDRESSES_PATH"):
        return False
    return not re.match(r"\S+,", listed)  # The list may also be a warning, in words, from libtpu.


def connect(**options: Any) -> None:
    jax.distributed.initialize(
        **options, initialization_timeout=JOIN_SECONDS, heartbeat_timeout_seconds=HEARTBEAT_SECONDS
    )
    # JAX's own handler would swallow a SIGTERM that comes before the first step.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def is_primary() -> bool:
    return jax.process_index() == 0


def gather(value: Any) -> list[Any]:
    """Every host's JSON value, in order. It waits for slow hosts, but not for dead ones."""
    text = json.dumps(value).encode()
    if jax.process_count() == 1:
        return [json.loads(text)]
    multihost.get_barrier_sync_fn()(key=f"meeting_{next(_meetings)}", timeout_ms=WAIT_MS)
    longest = multihost_utils.process_allgather(np.int32(len(text))).max()
    rows = multihost_utils.process_allgather(np.frombuffer(text.ljust(longest), np.uint8))
    return [json.loads(row.tobytes()) for row in rows]


@contextlib.contextmanager
def together() -> Iterator[None]:
    """Ends when every host has run the block. If one was refused, all are, with its message."""
    try:
        yield
    except Explained as refusal:
        gather([refusal.exit_code, str(refusal)])
        raise
    for host, refused in enumerate(gather(None)):
        if refused:
            kind = Unavailable if refused[0] == Unavailable.exit_code else Refusal
            raise kind(f"Host {host} cannot go on. {refused[1]}")


def require_agreement(settings: dict[str, Any]) -> None:
    first, *others = gather(settings)
    for host, other in enumerate(others, 1):
        found = differences(first, other)
        require(
            not found,
            f"Hosts 0 and {host} disagree on {'; '.join(found)}. Give every host the same "
            "command, code and recordings.",
        )


def require_shared(workdir: epath.Path) -> None:
    if jax.process_count() == 1:
        return
    token = workdir / f".visible-{gather(uuid.uuid4().hex)[0]}"
    with together():
        if is_primary():
            write_whole(token, b"")
    blind = [host for host, sees in enumerate(gather(token.exists())) if not sees]
    if is_primary():
        token.unlink()
    require(
        not blind,
        f"Hosts {blind} do not see the workdir that host 0 sees at {workdir}. Use a gs:// path, or "
        "a disk that all of them share.",
    )

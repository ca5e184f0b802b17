"""Starting on devices that are not here, against JAX's own detection and stand-ins for them."""

import dataclasses
import os
import signal
import socket

import jax
import pytest
from jax._src import hardware_utils
from jax._src.clusters import ClusterEnv, cloud_tpu_cluster

from vocoder_tpu.base.errors import Refusal
from vocoder_tpu.training import hosts
from vocoder_tpu.training.mesh import make_mesh

NOTEBOOK = {"TPU_SKIP_MDS_QUERY": "1", "TPU_WORKER_ID": "0"}
POD_METADATA = {"agent-worker-number": "1", "worker-network-endpoints": "a,b", "tpu-env": ""}
# What libtpu leaves in TPU_WORKER_HOSTNAMES when it has no metadata server to ask.
NO_HOSTNAMES = "WARNING: could not determine TPU worker hostnames or IP addresses, please set it"


def test_every_tpu_that_jax_knows_is_known():
    known_to_jax = {f"PCI_ID=1AE0:{int(id, 16):04X}" for id in hardware_utils._TPU_PCI_DEVICE_IDS}
    assert known_to_jax <= hosts.TPU_PCI_IDS


@pytest.fixture
def join_on_tpu(tmp_path, monkeypatch):
    """Gives the (coordinator, hosts, this host) that JAX would connect with. No socket opens."""
    (tmp_path / "chip").mkdir()
    (tmp_path / "chip/uevent").write_text("PCI_ID=1AE0:0063\n")
    monkeypatch.setattr(hosts, "PCI_DEVICES", tmp_path)
    monkeypatch.setattr(cloud_tpu_cluster, "running_in_cloud_tpu_vm", True)
    monkeypatch.setattr(socket, "gethostbyname", lambda name: "127.0.0.1")
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    jax.devices()  # While the environment still says "cpu".

    def join(env, metadata=None):
        joined = []

        def get_metadata(key):
            if metadata is None:
                raise ConnectionError("there is no metadata server")
            return metadata[key], 200

        def initialize(**_):
            address, count, index, _ = ClusterEnv.auto_detect_unset_distributed_params(
                *[None] * 5, initialization_timeout=60
            )
            if address is None:
                raise ValueError("coordinator_address should be defined.")
            joined.append((address.partition(":")[0], count, index))

        with monkeypatch.context() as patch:
            patch.setattr(os, "environ", env)
            patch.setattr(cloud_tpu_cluster, "get_metadata", get_metadata)
            patch.setattr(jax.distributed, "initialize", initialize)
            hosts.join(None)
        return joined

    return join


@pytest.mark.parametrize("metadata", [None, {"tpu-env": ""}])
@pytest.mark.parametrize(
    "env",
    [
        {"TPU_PROCESS_ADDRESSES": "local"},  # Kaggle's image
        NOTEBOOK | {"TPU_PROCESS_ADDRESSES": "local", "TPU_WORKER_HOSTNAMES": "localhost"},
        NOTEBOOK | {"TPU_WORKER_HOSTNAMES": "localhost"},
        NOTEBOOK | {"TPU_WORKER_HOSTNAMES": NO_HOSTNAMES},
        NOTEBOOK,
    ],
)
def test_a_notebooks_tpu_starts_alone(join_on_tpu, env, metadata):
    assert join_on_tpu(env, metadata) == []


@pytest.mark.parametrize(
    "env",
    [
        {},  # Cloud TPU
        {"TPU_WORKER_ID": "1", "TPU_WORKER_HOSTNAMES": "a,b"},  # GKE
        {"TPU_WORKER_ID": "1", "TPU_PROCESS_ADDRESSES": "a:8471,b:8471"},
    ],
)
def test_a_pods_hosts_join(join_on_tpu, env):
    assert join_on_tpu(env, POD_METADATA) == [("a", 2, 1)]


def test_a_pod_that_was_not_found_is_refused(join_on_tpu, monkeypatch):
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    with pytest.raises(Refusal, match="--coordinator_address"):
        join_on_tpu(NOTEBOOK)


@dataclasses.dataclass(frozen=True)
class Chip:
    id: int
    coords: tuple
    slice_index: int
    platform: str = "tpu"
    device_kind: str = "TPU v5 lite"
    core_on_chip: int = 0
    process_index: int = 0


def chips(slices, **kind):
    places = [(s, (x, y, 0)) for s in range(slices) for y in range(2) for x in range(2)]
    return [Chip(id, coords, s, **kind) for id, (s, coords) in enumerate(places)]


@pytest.mark.parametrize("slices", [2, 4])
def test_several_tpu_slices_are_refused(slices):
    assert make_mesh(16, 1, chips(1)).size == 4
    with pytest.raises(Refusal, match=f"{slices} TPU slices"):
        make_mesh(16, 1, chips(slices))


def test_gpu_hosts_are_not_taken_for_slices():
    assert make_mesh(8, 1, chips(2, platform="gpu", device_kind="H100")).size == 8

"""Where arrays live. The batch is split over every device, and state over the "model" axis."""

from collections.abc import Callable
from typing import Any

import jax
from jax.experimental import mesh_utils
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from vocoder_tpu.base.errors import require
from vocoder_tpu.tasks.task import DataParallel

AXES = ("data", "model")
BY_EXAMPLE = P(AXES)


def make_mesh(batch_size: int, parameter_shards: int, devices: list[Any] | None = None) -> Mesh:
    devices = devices or jax.devices()
    # JAX gives each GPU host a slice index too, and those need no special mesh.
    slices = {getattr(device, "slice_index", 0) for device in devices if device.platform == "tpu"}
    require(
        len(slices) <= 1,
        f"This job has {len(slices)} TPU slices, and multi-slice training is not supported. Ask "
        "for one slice with as many chips.",
    )
    count = len(devices)
    nearest = max(round(batch_size / count), 1) * count
    require(
        batch_size % count == 0,
        f"batch_size is {batch_size}, which {count} devices cannot share equally. The nearest "
        f"that works is --config.batch_size={nearest}.",
    )
    divisors = [size for size in range(1, count + 1) if count % size == 0]
    nearest = min(divisors, key=lambda size: abs(size - parameter_shards))
    require(
        parameter_shards == nearest,
        f"parameter_shards is {parameter_shards}, which does not divide the {count} devices. The "
        f"nearest that works is --config.parameter_shards={nearest}.",
    )
    shape = (count // parameter_shards, parameter_shards)
    return Mesh(mesh_utils.create_device_mesh(shape, devices, allow_split_physical_axes=True), AXES)


def replicated(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, P())


def by_example(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, BY_EXAMPLE)


def state_shardings(mesh: Mesh, state: Any) -> Any:
    """Splits each matrix along its last axis that divides. Vectors are too small to bother."""

    def sharding(leaf: Any) -> NamedSharding:
        shards = mesh.shape["model"]
        axes = [axis for axis, size in enumerate(leaf.shape) if size % shards == 0]
        if shards == 1 or leaf.ndim < 2 or not axes:
            return replicated(mesh)
        return NamedSharding(mesh, P(*[None] * axes[-1], "model"))

    return jax.tree.map(sharding, state)


def data_parallel_over(mesh: Mesh) -> DataParallel:
    """Runs networks under `shard_map`. Left to itself, XLA may gather the batch for a gradient."""

    def data_parallel(function: Callable[..., Any]) -> Callable[..., Any]:
        def on_each_device(shared: Any, *batched: Any) -> Any:
            specs = (P(), *[BY_EXAMPLE] * len(batched))
            return jax.shard_map(
                function, mesh=mesh, in_specs=specs, out_specs=BY_EXAMPLE, check_vma=False
            )(shared, *batched)

        return function if mesh.size == 1 else on_each_device

    return data_parallel


def local_rows(mesh: Mesh, batch_size: int) -> list[int]:
    """The rows of the global batch that this host's devices hold."""
    shares = by_example(mesh).addressable_devices_indices_map((batch_size,)).values()
    return sorted(row for share in shares if share for row in range(batch_size)[share[0]])


def from_local_rows(mesh: Mesh, rows: Any) -> Any:
    return jax.tree.map(lambda x: jax.make_array_from_process_local_data(by_example(mesh), x), rows)

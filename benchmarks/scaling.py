"""What one step asks of each chip, from the full-size steps compiled for 64 fake CPU devices.

    python -m benchmarks.scaling [CONFIG...]

It fails if a step moves any audio or features between devices.
"""

import sys

import jax
import jax.numpy as jnp

from benchmarks.collectives import exchanges
from vocoder_tpu.cli.config import load_config
from vocoder_tpu.cli.recipe import build_task
from vocoder_tpu.kernels.target import lowering_for
from vocoder_tpu.training.check.flops import useful_flops
from vocoder_tpu.training.mesh import make_mesh
from vocoder_tpu.training.step import ShardedTask

DEVICES = 64
SMALL_BYTES = 256  # Losses, counts and votes.


def measure(name: str, parameter_shards: int) -> str:
    config = load_config(name)
    task = build_task(config, jnp.bfloat16)
    per_chip = config.batch_size // 8  # As the default batch is on a v5e-8.
    sharded = ShardedTask(task, make_mesh(per_chip * DEVICES, parameter_shards), seed=0)
    phase, inputs = task.phase(0), sharded.input_shapes(per_chip * DEVICES)
    # Under shard_map a program is that of one device, so this is the count for one chip.
    flops = useful_flops(lambda *arguments: sharded.step(phase, *arguments), *inputs)
    with lowering_for("tpu"):
        lowered = sharded.lower(phase, per_chip * DEVICES)
    compiled = lowered.compile({"xla_backend_optimization_level": 0})
    moved, memory = exchanges(compiled.as_text()), compiled.memory_analysis()

    # Only whole arrays of the state, or their shards, may move.
    sizes = {leaf.size for leaf in jax.tree.leaves(sharded.state_shapes)}
    sizes |= {size // parameter_shards for size in sizes}
    strangers = {each for each in moved if each.bytes > SMALL_BYTES and each.size not in sizes}
    assert not strangers, strangers
    assert parameter_shards > 1 or {each.kind for each in moved} == {"all-reduce"}
    cells = [
        f"`{name}`",
        per_chip,
        parameter_shards,
        f"{flops / 1e9:,.0f}",
        f"{memory.argument_size_in_bytes / 2**30:.2f}",
        f"{memory.temp_size_in_bytes / 2**30:.2f}",
        f"{sum(exchange.bytes for exchange in moved) / 1e6:,.0f}",
    ]
    return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", DEVICES)
    print("| Config | Batch a chip | Shards | GFLOP | State, GiB | Working, GiB | Exchanged, MB |")
    print("| --- " * 7 + "|")
    for name in sys.argv[1:] or ("hifigan", "hift", "wavegru"):
        for parameter_shards in (1, 4):
            print(measure(name, parameter_shards), flush=True)


if __name__ == "__main__":
    main()

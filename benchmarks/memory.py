"""Whether a recipe's step fits a v5e chip, from the step compiled for eight fake CPU devices.

    python -m benchmarks.memory [CONFIG]

The layers take their TPU forms, in bfloat16, but the plan of buffers is the CPU compiler's. That
widens bfloat16 to float32, where a TPU's would not, and it pads no array to a TPU's tiles.
"""

import sys

import jax
import jax.numpy as jnp

from vocoder_tpu.cli.config import load_config
from vocoder_tpu.cli.recipe import build_task
from vocoder_tpu.kernels.target import lowering_for
from vocoder_tpu.training.mesh import make_mesh
from vocoder_tpu.training.step import ShardedTask

CHIPS, CHIP_BYTES = 8, 16e9
OPTIONS = {
    "xla_backend_optimization_level": 0,
    # Rematerialisation rests on barriers, which the CPU compiler drops before it plans.
    "xla_disable_hlo_passes": "cse_barrier_expander",
}


def main() -> None:
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", CHIPS)
    name = sys.argv[1] if sys.argv[1:] else "bigvgan"
    config = load_config(name)
    task = build_task(config, jnp.bfloat16)
    sharded = ShardedTask(task, make_mesh(config.batch_size, config.parameter_shards), seed=0)
    with lowering_for("tpu"):
        lowered = sharded.lower(task.phase(config.num_steps), config.batch_size)
    plan = lowered.compile(OPTIONS).memory_analysis()
    state = plan.argument_size_in_bytes + plan.output_size_in_bytes - plan.alias_size_in_bytes
    total = state + plan.temp_size_in_bytes
    print(
        f"{name}, with {config.batch_size // CHIPS} slices of {config.segment_length:,} samples on "
        f"each chip: {state / 1e9:.1f} GB of state and {plan.temp_size_in_bytes / 1e9:.1f} GB of "
        f"working memory, of the chip's {CHIP_BYTES / 1e9:.0f}."
    )
    sys.exit(total > CHIP_BYTES)


if __name__ == "__main__":
    main()

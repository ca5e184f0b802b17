"""Each recipe's estimated hours on a v5e-8, by the method of docs/scaling.md. It only traces.

python -m benchmarks.hours [CONFIG...]
"""

import functools
import sys
import types

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from vocoder_tpu.cli.config import PACKAGED, load_config
from vocoder_tpu.cli.recipe import build_task
from vocoder_tpu.training.check.flops import useful_flops
from vocoder_tpu.training.check.verdict import phases_of
from vocoder_tpu.training.mesh import make_mesh
from vocoder_tpu.training.step import ShardedTask

CHIPS = 8
FLOPS, BYTES_A_SECOND = 0.3 * 197e12, 0.5 * 200e9
FLOAT32_PASSES = 6  # Of bfloat16, for one exact product.


def step_seconds(sharded: ShardedTask, phase: object, config: ConfigDict) -> float:
    inputs = sharded.input_shapes(config.batch_size)
    flops = useful_flops(functools.partial(sharded.step, phase), *inputs)
    flops *= FLOAT32_PASSES if config.dtype == "float32" else 1
    trained = ("model", "critics") if phase == "adversarial" else ("model",)
    gradients = jax.tree.leaves([sharded.state_shapes[item] for item in trained])
    return flops / FLOPS + 2 * sum(4 * leaf.size for leaf in gradients) / BYTES_A_SECOND


def estimate(config: ConfigDict) -> tuple[list[float], float]:
    """The seconds for a step of each phase, and the hours in all."""
    task = build_task(config, jnp.bfloat16)
    sharded = ShardedTask(task, make_mesh(config.batch_size, 1), seed=0)
    phases = phases_of(types.SimpleNamespace(task=task, num_steps=config.num_steps))
    seconds = [step_seconds(sharded, phase, config) for phase in phases]
    return seconds, sum(len(steps) * each for steps, each in zip(phases.values(), seconds)) / 3600


def main() -> None:
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", CHIPS)
    print("| Config | Batch | A step | `num_steps` | The whole recipe | A fine-tune |")
    print("| --- " * 6 + "|")
    for name in sys.argv[1:] or PACKAGED:
        config = load_config(name)
        seconds, hours = estimate(config)
        steps = ", then ".join(f"{1e3 * each:.0f} ms" for each in seconds)
        cells = [f"`{name}`", config.batch_size, steps, f"{config.num_steps:,}", f"{hours:.1f} h"]
        config.from_scratch.update(config.finetune)
        print(f"| {' | '.join(map(str, cells))} | {estimate(config)[1]:.1f} h |", flush=True)


if __name__ == "__main__":
    main()

"""Each recipe's estimated hours on a v5e-8, by the method of docs/scaling.md. It only traces.

python -m benchmarks.hours [CONFIG...]
"""

import functools
import sys
import types

import jax
import jax.numpy as jnp

from vocoder_tpu.cli.config import PACKAGED, load_config
from vocoder_tpu.cli.recipe import build_task
from vocoder_tpu.training.check.flops import useful_flops
from vocoder_tpu.training.check.verdict import phases_of
from vocoder_tpu.training.mesh import make_mesh
from vocoder_tpu.training.step import ShardedTask

CHIPS = 8
FLOPS, BYTES_A_SECOND = 0.3 * 197e12, 0.5 * 200e9


def step_seconds(sharded: ShardedTask, phase: object, batch_size: int) -> float:
    inputs = sharded.input_shapes(batch_size)
    flops = useful_flops(functools.partial(sharded.step, phase), *inputs)
    trained = ("model", "critics") if phase == "adversarial" else ("model",)
    gradients = jax.tree.leaves([sharded.state_shapes[item] for item in trained])
    return flops / FLOPS + 2 * sum(4 * leaf.size for leaf in gradients) / BYTES_A_SECOND


def main() -> None:
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", CHIPS)
    print("| Config | Batch | A step | `num_steps` | The whole recipe | A fine-tune |")
    print("| --- " * 6 + "|")
    for name in sys.argv[1:] or PACKAGED:
        config = load_config(name)
        task, batch, tuning = build_task(config, jnp.bfloat16), config.batch_size, config.finetune
        sharded = ShardedTask(task, make_mesh(batch, 1), seed=0)
        phases = phases_of(types.SimpleNamespace(task=task, num_steps=config.num_steps))
        seconds = [step_seconds(sharded, phase, batch) for phase in phases]
        hours = sum(len(steps) * each for steps, each in zip(phases.values(), seconds)) / 3600
        cells = [f"`{name}`", batch, ", then ".join(f"{1e3 * each:.0f} ms" for each in seconds)]
        cells += [f"{config.num_steps:,}", f"{hours:.1f} h"]
        cells += [f"{tuning.num_steps * seconds[-1] / 60:.0f} min for {tuning.num_steps:,} steps"]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()

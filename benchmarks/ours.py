"""Times one of this package's jobs, and prints JSON. Training needs only JAX, Flax and Optax."""

import argparse
import functools
import json
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.peers.timing import median_seconds, step_seconds
from vocoder_tpu.audio.mel import MelSpec
from vocoder_tpu.datasets.batch import Batch
from vocoder_tpu.layers.norms import fold_weight_norm
from vocoder_tpu.models.critics.ensemble import build_critics
from vocoder_tpu.models.hifigan import HifiGan
from vocoder_tpu.models.hift import Hift
from vocoder_tpu.models.wavegru import WaveGru
from vocoder_tpu.tasks import pruning
from vocoder_tpu.tasks.autoregressive import AutoregressiveTask
from vocoder_tpu.tasks.gan import GanTask
from vocoder_tpu.tasks.optimizer import Optimizer
from vocoder_tpu.tasks.recipe import task_from
from vocoder_tpu.tasks.task import Task
from vocoder_tpu.training.check.flops import useful_flops
from vocoder_tpu.training.mesh import make_mesh
from vocoder_tpu.training.step import ShardedTask

MODELS: dict[str, Any] = {
    "v1": HifiGan(),
    "v2": HifiGan(width=128),
    "v3": HifiGan(
        width=256,
        upsample_rates=(8, 8, 4),
        upsample_kernels=(16, 16, 8),
        block_kernels=(3, 5, 7),
        block_dilations=((1, 2), (2, 6), (3, 12)),
        block_depth=1,
    ),
    "hift": Hift(
        MelSpec(sample_rate=24_000, fft_size=1920, window_length=1920, hop_length=480),
        upsample_rates=(8, 5, 3),
        upsample_kernels=(16, 11, 7),
        source_kernels=(7, 7, 11),
        interpolated_phase=True,
    ),
    "wavegru": WaveGru(
        MelSpec(
            24_000,
            fft_size=2048,
            window_length=1200,
            hop_length=300,
            max_hz=12_000.0,
            centered=True,
        )
    ),
}
PERIODS = {"periods": (2, 3, 5, 7, 11)}
WEIGHTS = {"mel": 45.0, "adversarial": 1.0, "feature_matching": 2.0}
RESOLUTIONS = ((1024, 120, 600), (2048, 240, 1200), (512, 50, 240))
# Read from their configs, with the samples in a slice. Version 2's own would take minutes on a CPU.
CONFIGS = {
    "vocos": 16_384,
    "bigvgan:base_24k": 8192,
    "bigvgan:v2_24k": 8192,
    "source_filter": 16_384,
}
LATE_STEP = 10**6  # Every recipe has its critics by then.
RNG = np.random.default_rng(0)


def make_task(name: str, dtype: Any) -> Task:
    """The full recipes. Those of `MODELS` are spelt out, so that they need no ml-collections."""
    if name in CONFIGS:
        from vocoder_tpu.cli.config import load_config

        config = load_config(name, {"segment_length": str(CONFIGS[name])})
        return task_from(config.to_dict(), dtype)
    model = MODELS[name].clone(dtype=dtype)
    if name == "wavegru":
        return AutoregressiveTask(model, Optimizer(clip_norm=1.0), segment_frames=5)
    if name == "hift":
        critics = build_critics(
            PERIODS | {"last_period_stride": 1, "resolutions": RESOLUTIONS},
            dtype,
            model.mel_spec.sample_rate,
        )
        weights = WEIGHTS | {"feature_matching": 4.0, "relativistic": 1.0, "f0": 1.0}
        return GanTask(model, critics, Optimizer(clip_norm=5.0), weights, segment_frames=51)
    optimizer = Optimizer(b1=0.8, b2=0.99, weight_decay=0.01, decay_rate=0.999)
    critics = build_critics(PERIODS | {"scales": 3}, dtype)
    return GanTask(model, critics, optimizer, WEIGHTS, segment_frames=32)


def noise(*shape: int) -> np.ndarray:
    return RNG.standard_normal(shape, np.float32)


def made_up(shapes: Any) -> Any:
    """Weights of an ordinary size, without the wait for the real initializers to compile."""

    def fill(path: Any, leaf: Any) -> np.ndarray:
        name = jax.tree_util.keystr(path)
        if "optimizer" in name or "progress" in name or "bias" in name:
            return np.zeros(leaf.shape, leaf.dtype)
        if name.endswith(("['kernel']", "['embedding']")):
            return 0.03 * noise(*leaf.shape)
        return np.full(leaf.shape, 0.6 if "gain" in name else 1, leaf.dtype)

    return jax.tree.map_with_path(fill, shapes)


def time_training(name: str, size: int, dtype: Any) -> dict[str, Any]:
    task = make_task(name, dtype)
    sharded = ShardedTask(task, make_mesh(size, 1, jax.devices()[:1]), seed=0)
    shape, spec = task.slice_shape, task.model.mel_spec
    batch = Batch(
        mel=noise(size, shape.frames + 2 * shape.context, spec.bands),
        audio=0.1 * noise(size, shape.frames * spec.hop_length),
        f0=150 + noise(size, shape.frames) if shape.f0 else None,
    )
    state = jax.device_put(made_up(sharded.state_shapes), sharded.shardings)
    step, votes = functools.partial(sharded.step, task.phase(LATE_STEP)), np.zeros(1, bool)
    flops = useful_flops(step, state, batch, votes)

    def run(count: int) -> None:
        nonlocal state
        for _ in range(count):
            state = step(state, batch, votes)[0]
        jax.block_until_ready(state)

    seconds = step_seconds(run, size, jax.default_backend() == "cpu")
    assert state["progress"]["skipped"] == 0, "A step was not finite."
    return {"seconds": seconds, "flops": flops}


def folded_params(name: str) -> Any:
    model = make_task(name, jnp.float32).model
    params = jax.jit(fold_weight_norm)(
        made_up(jax.eval_shape(model.initial_params, jax.random.key(0)))
    )
    for layer in getattr(model, "pruned_layers", ()):
        kernel = params[layer]["kernel"]
        mask = pruning.renew_mask(pruning.block_magnitudes(kernel) > 0, kernel, jnp.array(0.9))
        params[layer]["kernel"] = pruning.apply_mask(mask, kernel)
    return params


def time_synthesis(name: str, lengths: list[float]) -> dict[str, Any]:
    from vocoder_tpu.inference.vocoder import Vocoder

    model = make_task(name, jnp.float32).model
    vocoder, spec = Vocoder(model, folded_params(name)), model.mel_spec
    frame_rate = spec.sample_rate / spec.hop_length
    mels = [noise(round(seconds * frame_rate), spec.bands) - 5 for seconds in lengths]
    return {"seconds": [median_seconds(functools.partial(vocoder, mel)) for mel in mels]}


def measure_peak(dtype: Any) -> dict[str, Any]:
    """The best rate of a large matrix product, in FLOP/s."""
    multiply, rates = jax.jit(jnp.matmul), []
    for size in (1024, 2048) if jax.default_backend() == "cpu" else (4096, 8192):
        x = jnp.asarray(noise(size, size), dtype)
        seconds = median_seconds(lambda x=x: multiply(x, x).block_until_ready())  # type: ignore[misc]
        rates.append(2 * size**3 / seconds)
    return {"rate": max(rates)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["train", "synthesize", "peak"])
    parser.add_argument("model", choices=[*MODELS, *CONFIGS], nargs="?", default="v1")
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--seconds", type=float, nargs="+", default=[10])
    parser.add_argument("--bf16", action="store_true")
    args = parser.parse_args()
    dtype = jnp.bfloat16 if args.bf16 else jnp.float32
    if args.job == "train":
        print(json.dumps(time_training(args.model, args.batch, dtype)))
    elif args.job == "synthesize":
        print(json.dumps(time_synthesis(args.model, args.seconds)))
    else:
        print(json.dumps(measure_peak(dtype)))


if __name__ == "__main__":
    main()

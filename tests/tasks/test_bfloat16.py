"""bfloat16 is a TPU's default. Its sums over a whole segment must be as good as float32's."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.tiny import NAMES, first_state, relative_error, run_step, sharded_task, speech_batch
from vocoder_tpu.audio import mu_law
from vocoder_tpu.cli.config import load_config
from vocoder_tpu.cli.recipe import build_task
from vocoder_tpu.kernels.target import lowering_for
from vocoder_tpu.layers.norms import fold_weight_norm
from vocoder_tpu.models.critics.ensemble import build_critics
from vocoder_tpu.models.gan_model import Recording
from vocoder_tpu.tasks.gan import GanTask, fold_critics
from vocoder_tpu.training.mesh import make_mesh
from vocoder_tpu.training.step import ShardedTask

# A kernel's gradient is a sum that mostly cancels, so its rounded terms alone leave it less exact.
TOLERANCE, KERNEL_TOLERANCE = 0.1, 0.25
FAMILIES = [{"periods": (3,)}, {"scales": 2}, {"resolutions": ((512, 50, 240),)}]


def full_length_task(name, dtype):
    full = load_config(name)
    hop = load_config(f"{name}:tiny").mel.hop_length
    changes = {"segment_length": str(full.segment_length // hop * hop)}
    return build_task(load_config(f"{name}:tiny", changes), dtype)


def assert_each_gradient_holds(loss, params):
    """`loss(params, dtype)`, in the forms that a TPU runs."""
    with lowering_for("tpu"):
        gradient = jax.jit(jax.grad(loss), static_argnums=1)
        exact, rounded = gradient(params, jnp.float32), gradient(params, jnp.bfloat16)
    errors = {
        jax.tree_util.keystr(path): relative_error(actual, expected)
        for (path, expected), actual in zip(
            jax.tree.leaves_with_path(exact), jax.tree.leaves(rounded)
        )
        if np.any(expected)
    }
    assert len(errors) > 0.8 * len(jax.tree.leaves(params))
    for name, error in errors.items():
        assert error < (KERNEL_TOLERANCE if name.endswith("['kernel']") else TOLERANCE), name


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_each_gradient_of_a_model(name):
    task = full_length_task(name, jnp.float32)
    batch, keys = speech_batch(task, size=2), jax.random.split(jax.random.key(0), 2)

    def loss(params, dtype):
        apply, variables = task.model.clone(dtype=dtype).apply, {"params": params}
        if not isinstance(task, GanTask):
            logits, codes = apply(variables, batch.mel, mu_law.encode(batch.audio))
            return -jnp.take_along_axis(jax.nn.log_softmax(logits), codes[..., None], -1).mean()
        recording = Recording(jnp.asarray(batch.audio), batch.f0)
        generated = apply(variables, batch.mel, keys, recording, method="teacher_forced")
        return sum(jnp.mean((x - 0.5) ** 2) for x in jax.tree.leaves(generated))

    # A layer that starts at zero passes no gradient back.
    rng, params = np.random.default_rng(0), fold_weight_norm(first_state(name)["model"])
    params = jax.tree.map(
        lambda x: x if np.any(x) else rng.normal(0, 0.01, x.shape).astype("f"), params
    )
    if "pitch_head" in params:  # Or rounding would choose other pitches, and so other audio.
        params["pitch_head"]["kernel"] = 0 * params["pitch_head"]["kernel"]
    assert_each_gradient_holds(loss, params)


@pytest.mark.parametrize("fields", FAMILIES, ids=lambda fields: next(iter(fields)))
def test_each_gradient_of_a_critic(fields):
    audio, fields = (
        speech_batch(full_length_task("hifigan", jnp.float32), 8).audio,
        fields | {"width": 16},
    )
    variables = jax.jit(build_critics(fields).init)(jax.random.key(0), audio)

    def loss(params, dtype):
        outputs = build_critics(fields, dtype).apply({"params": params}, jnp.asarray(audio))
        return sum(jnp.mean((1 - layers[-1].astype(jnp.float32)) ** 2) for layers in outputs)

    assert_each_gradient_holds(
        loss, fold_critics(variables["params"], variables.get("spectral", {}))
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_a_whole_step_has_the_losses_of_float32(name):
    exact = sharded_task(name)
    changes = {"critic_start_step": "0"} if isinstance(exact.task, GanTask) else {}
    task = build_task(load_config(f"{name}:tiny", changes), jnp.bfloat16)
    rounded = ShardedTask(task, make_mesh(8, 1, jax.devices()[:1]), 0)
    expected, actual = (
        run_step(s, first_state(name), speech_batch(task))[1] for s in (exact, rounded)
    )
    assert actual["skipped_updates"] == 0
    for key in (key for key in expected if key.startswith("loss/")):
        assert actual[key] == pytest.approx(expected[key], rel=0.05, abs=1e-3), key

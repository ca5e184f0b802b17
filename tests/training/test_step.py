import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from benchmarks.collectives import exchanges
from tests.tiny import (
    NAMES,
    first_state,
    gradients,
    relative_error,
    run_step,
    sharded_task,
    speech_batch,
    tiny_task,
)
from vocoder_tpu.audio.mel import MelSpec
from vocoder_tpu.cli.config import load_config
from vocoder_tpu.cli.recipe import build_task, compute_dtype
from vocoder_tpu.training import mesh as meshes
from vocoder_tpu.training.step import ShardedTask

SHARDINGS = [("hifigan", 1), ("hifigan", 4), *((name, 2) for name in NAMES if name != "hifigan")]


@functools.cache
def on_one_device(name):
    return run_step(sharded_task(name), first_state(name), speech_batch(tiny_task(name)))


def largest_error(name, sharded):
    expected, expected_metrics = on_one_device(name)
    state, metrics = run_step(sharded, first_state(name), speech_batch(sharded.task))
    losses = [key for key in metrics if key.startswith("loss/")]
    return max(
        *(relative_error(metrics[key], expected_metrics[key]) for key in losses),
        *(relative_error(grads, gradients(expected)[k]) for k, grads in gradients(state).items()),
    )


def bytes_moved(sharded, batch_size):
    program = sharded.lower(sharded.task.phase(0), batch_size).compile().as_text()
    return sum(exchange.bytes for exchange in exchanges(program))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "parameter_shards"), SHARDINGS)
def test_eight_devices_give_what_one_gives(name, parameter_shards):
    sharded = sharded_task(name, 8, parameter_shards)
    # The last bit of a predicted F0 moves a sharp pulse by a thousandth of its height, and
    # the gradient through the projections by more. A device's missing share would be near 1.
    assert largest_error(name, sharded) < (5e-2 if name == "source_filter" else 1e-4)
    shares = [
        s.shard_shape(x.shape)
        for s, x in zip(*map(jax.tree.leaves, (sharded.shardings, sharded.state_shapes)))
    ]
    whole = sum(leaf.size for leaf in jax.tree.leaves(sharded.state_shapes))
    assert sum(map(np.prod, shares)) < 1.15 * whole / parameter_shards


@pytest.mark.slow
@pytest.mark.parametrize(("name", "parameter_shards"), SHARDINGS)
def test_what_devices_exchange_does_not_grow_with_the_batch(name, parameter_shards):
    sharded = sharded_task(name, 8, parameter_shards)
    assert bytes_moved(sharded, 16) == bytes_moved(sharded, 8) > 0


@pytest.mark.slow
def test_both_checks_can_fail(monkeypatch):
    def faulty_data_parallel(mesh):
        """Gathers the batch, and then uses only the first device's share of it."""

        def first_share(x):
            gathered = jax.lax.all_gather(x, meshes.AXES, tiled=True)
            return gathered[: len(x)]

        return lambda f: data_parallel_over(mesh)(
            lambda shared, *xs: f(shared, *map(first_share, xs))
        )

    on_one_device("wavegru")  # Before the fault is put in.
    data_parallel_over = meshes.data_parallel_over
    monkeypatch.setattr(meshes, "data_parallel_over", faulty_data_parallel)
    sharded = ShardedTask(tiny_task("wavegru"), meshes.make_mesh(8, 1), 0)
    assert largest_error("wavegru", sharded) > 1e-2
    assert bytes_moved(sharded, 16) > bytes_moved(sharded, 8)


def test_state_is_born_sharded_and_donated():
    sharded = sharded_task("wavegru", 8, 2)
    state = sharded.init({})
    kernel = state["model"]["hidden"]["kernel"]
    assert kernel.addressable_shards[0].data.shape == (32, 16)
    sharded.step(sharded.task.phase(0), state, speech_batch(sharded.task), np.zeros(8, bool))
    assert kernel.is_deleted()


@pytest.mark.parametrize(
    "name", [*NAMES[:4], *(pytest.param(name, marks=pytest.mark.slow) for name in NAMES[4:])]
)
@pytest.mark.parametrize(
    ("level", "mel"), [(0, MelSpec().silence), (3, 2)], ids=["silent", "clipped"]
)
def test_extreme_audio_stays_finite(name, level, mel):
    batch = speech_batch(tiny_task(name))
    batch = batch._replace(audio=level * np.sign(batch.audio), mel=np.full_like(batch.mel, mel))
    state, metrics = run_step(sharded_task(name), first_state(name), batch)
    assert metrics["skipped_updates"] == 0
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((state, metrics)))


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_a_non_finite_update_on_one_device_is_skipped_on_all_and_counted(name):
    sharded, before = sharded_task(name, 8, 1 if name == "hifigan" else 2), first_state(name)
    good = speech_batch(sharded.task)
    bad = good._replace(mel=np.where(np.arange(8)[:, None, None] == 5, np.nan, good.mel))
    state = run_step(sharded, before, bad)[0]
    assert state["progress"] == {"step": 1, "skipped": 1, "skipped_in_a_row": 1}
    for item in gradients(state):
        jax.tree.map(np.testing.assert_array_equal, state[item], before[item])
    np.testing.assert_array_equal(*(jax.tree.leaves(s["model"])[0] for s in (state, before)))
    progress = run_step(sharded, state, good)[0]["progress"]
    assert progress == {"step": 2, "skipped": 1, "skipped_in_a_row": 0}


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_the_full_step_lowers_for_tpu_in_bfloat16(name, monkeypatch):
    config = load_config(name)
    with monkeypatch.context() as patch:
        patch.setattr(jax, "default_backend", lambda: "tpu")
        task = build_task(config, compute_dtype(config.dtype))
    sharded = ShardedTask(task, meshes.make_mesh(config.batch_size, 2), 0)
    program = sharded.lower(task.phase(config.num_steps), config.batch_size, "tpu").as_text()
    assert not re.search(r"f64|fft|callback|infeed|outfeed", program)
    products = re.findall(r"stablehlo\.(?:convolution|dot_general).*", program)
    # Most of the source-filter model's products are Fourier transforms, which need float32.
    least = 0.3 if name == "source_filter" else 0.6
    assert sum("xbf16>, tensor" in line for line in products) > least * len(products)
    floats = [
        x for x in jax.tree.leaves(sharded.state_shapes) if jnp.issubdtype(x.dtype, jnp.floating)
    ]
    assert {leaf.dtype for leaf in floats} == {np.dtype("float32")}
    in_float32 = [line for line in products if re.search(r"xf32>, tensor<\S*xf32>\)", line)]
    assert in_float32 and all("HIGHEST" in line for line in in_float32)

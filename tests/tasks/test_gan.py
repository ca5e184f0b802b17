import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from tests.tiny import (
    first_state,
    gradients,
    relative_error,
    run_step,
    sharded_task,
    speech_batch,
    tiny_task,
)
from vocoder_tpu.audio.mel import log_mel
from vocoder_tpu.kernels.target import lowering_for
from vocoder_tpu.tasks.task import StepContext

RECIPES = {
    "hifigan": {"features": 2, "relativistic": 0, "b2": 0.99, "decay": 0.01},
    "hift": {"features": 4, "relativistic": 1, "b2": 0.999, "decay": 0.0},
}


def normed(params, spectral=None):
    if "gain" in params:
        v, axes = params["kernel"], tuple(np.flatnonzero(np.array(params["gain"].shape) == 1))
        kernel = params["gain"] * v / jnp.sqrt((v * v).sum(axes, keepdims=True))
        return {"kernel": kernel, "bias": params["bias"]}
    if spectral and "sigma" in spectral:
        return {"kernel": params["kernel"] / spectral["sigma"], "bias": params["bias"]}
    return {
        name: normed(child, (spectral or {}).get(name)) if isinstance(child, dict) else child
        for name, child in params.items()
    }


def power_iteration(params, spectral):
    if "u" not in spectral:
        return {name: power_iteration(params[name], spectral[name]) for name in spectral}
    w = params["kernel"].reshape(-1, len(spectral["u"]))
    v = jax.lax.stop_gradient(w @ spectral["u"])
    v /= jnp.sqrt(v @ v + 1e-4)
    u = jax.lax.stop_gradient(v @ w)
    u /= jnp.sqrt(u @ u + 1e-4)
    return {"u": u, "sigma": v @ w @ u}


def relativistic(first, second):
    d = (first - second).ravel()
    m = jnp.sort(d)[(len(d) - 1) // 2]
    return jnp.minimum(((d - m) ** 2 * (d < m)).sum() / (d < m).sum(), 0.04)


def literal_step(task, recipe, state, batch, key):
    """The recipe as it is published: every network is run again for each loss."""

    def generate(params):
        return task.model.apply({"params": normed(params)}, batch.mel, jax.random.split(key, 8))

    def judge(params, spectral, fake):
        variables = {"params": normed(params, spectral)}
        return zip(task.critics.apply(variables, batch.audio), task.critics.apply(variables, fake))

    def critics_loss(params):
        spectral = power_iteration(params, state["critics"].get("spectral", {}))
        loss = 0
        for real, fake in judge(params, spectral, generate(state["model"]).audio):
            loss += jnp.mean((1 - real[-1]) ** 2) + jnp.mean(fake[-1] ** 2)
            loss += relativistic(real[-1], fake[-1]) if recipe["relativistic"] else 0
        return loss, spectral

    critics = state["critics"]["params"]
    (d_loss, spectral), d_grads = jax.value_and_grad(critics_loss, has_aux=True)(critics)
    adam = optax.adamw(2e-4, 0, recipe["b2"], weight_decay=recipe["decay"])
    critics = optax.apply_updates(critics, adam.update(d_grads, adam.init(critics), critics)[0])

    def generator_loss(params):
        audio, f0, _ = generate(params)
        spec = dataclasses.replace(task.model.mel_spec, max_hz=11025)
        loss = 45 * jnp.abs(log_mel(audio, spec) - log_mel(jnp.asarray(batch.audio), spec)).mean()
        loss += 0 if f0 is None else jnp.abs(f0 - batch.f0).mean()
        for real, fake in judge(critics, spectral, audio):
            loss += jnp.mean((1 - fake[-1]) ** 2)
            loss += recipe["features"] * sum(jnp.abs(r - f).mean() for r, f in zip(real, fake))
            loss += relativistic(fake[-1], real[-1]) if recipe["relativistic"] else 0
        return loss

    g_loss, g_grads = jax.value_and_grad(generator_loss)(state["model"])
    return (d_loss, g_loss), (d_grads, g_grads), critics, spectral


@pytest.mark.parametrize("name", RECIPES)
def test_the_step_equals_a_literal_transcription_of_the_recipe(name):
    task, state = tiny_task(name), first_state(name)
    batch = speech_batch(task)
    after, metrics = run_step(sharded_task(name), state, batch)
    key = jax.random.fold_in(jax.random.fold_in(jax.random.key(0), 1), 0)
    with lowering_for("portable"):
        losses, grads, critics, spectral = jax.jit(
            lambda state, batch: literal_step(task, RECIPES[name], state, batch, key)
        )(state, batch)

    np.testing.assert_allclose([metrics["loss/critics"], metrics["loss/generator"]], losses, 1e-5)
    assert relative_error(gradients(after)["critics_optimizer"], grads[0]) < 1e-4
    assert relative_error(gradients(after)["model_optimizer"], grads[1]) < 1e-4
    assert relative_error(after["critics"], {"params": critics, "spectral": spectral}) < 1e-5
    assert relative_error(state["critics"]["params"], critics) > 1e-4


def test_the_critics_share_of_the_generators_gradient_is_the_recipes():
    """On its own, as the mel loss is large enough to hide an error in it."""
    task, state = tiny_task("hift"), first_state("hift")
    real = speech_batch(task).audio
    fake = real[::-1] + np.random.default_rng(0).normal(0, 0.05, real.shape).astype("f")
    context = StepContext(0, None, "adversarial", lambda function: function)

    def literal(fake):
        variables, loss = {"params": normed(state["critics"]["params"])}, 0
        for r, f in zip(
            task.critics.apply(variables, jnp.asarray(real)), task.critics.apply(variables, fake)
        ):
            loss += jnp.mean((1 - f[-1]) ** 2) + relativistic(f[-1], r[-1])
            loss += 4 * sum(jnp.abs(a - b).mean() for a, b in zip(r, f))
        return loss

    ours = jax.jit(
        jax.grad(
            lambda x: task.weighted_sum(
                task.adversarial_losses(state["critics"], jnp.asarray(real), x, context)
            )
        )
    )
    assert relative_error(ours(fake), jax.jit(jax.grad(literal))(fake)) < 1e-4


def test_critics_in_their_warmup_train_but_their_losses_do_not_apply():
    task = dataclasses.replace(tiny_task("hifigan"), critic_warmup_steps=5)
    state = {item: tree for item, tree in first_state("hifigan").items() if item != "progress"}

    @jax.jit
    def step(number):
        context = StepContext(number, jax.random.key(0), "adversarial", lambda function: function)
        return task.step(state, jax.tree.map(jnp.asarray, speech_batch(task)), context)[1]

    warming, applied = step(4), step(5)
    assert warming["grad_norm/critics"] > 0
    assert warming["loss/generator"] == pytest.approx(45 * warming["loss/mel"])
    assert applied["loss/generator"] > 45 * applied["loss/mel"] + 1


def test_the_longest_warmup_does_not_overflow():
    task = dataclasses.replace(
        tiny_task("hifigan"), critic_start_step=10, critic_warmup_steps=2**31 - 1
    )
    state = {item: tree for item, tree in first_state("hifigan").items() if item != "progress"}

    def step(number):
        context = StepContext(number, jax.random.key(0), "adversarial", lambda function: function)
        return task.step(state, jax.tree.map(jnp.asarray, speech_batch(task)), context)[1]

    metrics = jax.jit(step)(11)
    assert metrics["loss/generator"] == pytest.approx(45 * metrics["loss/mel"])

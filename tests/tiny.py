"""The `tiny` configs as tasks, with batches of real speech."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from tests.speech import sample
from vocoder_tpu.audio.mel import log_mel
from vocoder_tpu.cli.config import load_config
from vocoder_tpu.cli.recipe import build_task
from vocoder_tpu.datasets.batch import Batch
from vocoder_tpu.training.mesh import make_mesh
from vocoder_tpu.training.step import ShardedTask

NAMES = ("hifigan", "hift", "source_filter", "wavegru", "vocos", "bigvgan")
# With these, Adam's first moment is the step's gradient, and the critics are there from the start.
GAN_CHANGES = {"critic_start_step": "0"}
SHOW_GRADIENTS = {"optimizer.b1": "0", "optimizer.clip_norm": "0"}


@functools.cache
def tiny_task(name):
    changes = SHOW_GRADIENTS | ({} if name == "wavegru" else GAN_CHANGES)
    return build_task(load_config(f"{name}:tiny", changes), jnp.float32)


@functools.cache
def sharded_task(name, devices=1, parameter_shards=1):
    return ShardedTask(tiny_task(name), make_mesh(8, parameter_shards, jax.devices()[:devices]), 0)


@functools.cache
def first_state(name):
    return jax.device_get(sharded_task(name).init({}))


def speech_batch(task, size=8):
    shape, hop, audio = task.slice_shape, task.model.mel_spec.hop_length, sample()
    mel, starts = log_mel(audio, task.model.mel_spec), 40 + 23 * np.arange(size)
    return Batch(
        np.stack([mel[s - shape.context : s + shape.frames + shape.context] for s in starts]),
        np.stack([audio[s * hop : (s + shape.frames) * hop] for s in starts]),
        np.linspace(90, 250, size * shape.frames, dtype="f").reshape(size, -1)
        if shape.f0
        else None,
    )


def run_step(sharded, state, batch):
    votes = np.zeros(sharded.mesh.size, bool)
    state = jax.device_put(jax.tree.map(np.array, state), sharded.shardings)
    return jax.device_get(sharded.step(sharded.task.phase(0), state, batch, votes))


def gradients(state):
    return {item: moments[0].mu for item, moments in state.items() if item.endswith("_optimizer")}


def relative_error(actual, expected):
    actual, expected = (
        np.concatenate([np.ravel(x) for x in jax.tree.leaves(t)]) for t in (actual, expected)
    )
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)

"""WaveGRU's recurrence, for training and for sampling.

    z, r = sigmoid(W [x, h]);  c = tanh(U [x, r * h]);  h = (1 - z) h + z c

What `x` adds to z, r and c is called the drive. The mel's part of it is computed outside the scans,
once for each group of samples.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from vocoder_tpu.layers.dense import dense


class Recurrent(NamedTuple):
    """The weights on the state. Products are taken in their dtype."""

    gates: jax.Array  # (rnn_dim, 2 * rnn_dim): z, then r.
    candidate: jax.Array  # (rnn_dim, rnn_dim)


class Gates(NamedTuple):
    z: jax.Array
    r: jax.Array
    c: jax.Array


def advance(weights: Recurrent, state: jax.Array, drive: jax.Array) -> tuple[jax.Array, Gates]:
    """One step of the cell, from a (batch, rnn_dim) state and a (batch, 3 * rnn_dim) drive."""
    dtype, width = weights.gates.dtype, state.shape[-1]
    gates = jax.nn.sigmoid(drive[:, : 2 * width] + dense(state, weights.gates, dtype))
    z, r = gates[:, :width], gates[:, width:]
    c = jnp.tanh(drive[:, 2 * width :] + dense(r * state, weights.candidate, dtype))
    return state + z * (c - state), Gates(z, r, c)


Pair = tuple[jax.Array, jax.Array]
Carry = Pair  # The state, and the last code.


class Drives(NamedTuple):
    """The parts of every step's drive. Summed beforehand, they would be a step's largest array."""

    of_mel: jax.Array  # (groups, batch, 3 * rnn_dim): the steps of a group share one.
    embedded: jax.Array  # (steps, batch, embed_dim)
    on_embedded: jax.Array  # (embed_dim, 3 * rnn_dim)


Trace = tuple[Recurrent, Drives, jax.Array, Gates]


def _unroll_forward(weights: Recurrent, drives: Drives) -> tuple[jax.Array, Trace]:
    steps, batch, _ = drives.embedded.shape

    def step(state: jax.Array, inputs: Pair) -> tuple[jax.Array, tuple[jax.Array, Gates]]:
        group, embedded = inputs
        drive = drives.of_mel[group] + dense(embedded, drives.on_embedded, weights.gates.dtype)
        state, gates = advance(weights, state, drive)
        return state, (state, gates)

    start = jnp.zeros((batch, len(weights.candidate)), jnp.float32)
    groups = jnp.arange(steps) // (steps // len(drives.of_mel))
    states, gates = jax.lax.scan(step, start, (groups, drives.embedded))[1]
    return states, (weights, drives, states, gates)


def _unroll_backward(trace: Trace, d_states: jax.Array) -> tuple[Recurrent, Drives]:
    """Autodiff would add to the weights' gradients at every step. Here each is one product."""
    weights, drives, states, gates = trace
    dtype = weights.gates.dtype
    before = jnp.pad(states[:-1], [(1, 0), (0, 0), (0, 0)])
    gates_back, candidate_back = weights.gates.T, weights.candidate.T

    def step(
        d_state: jax.Array, inputs: tuple[jax.Array, jax.Array, Gates]
    ) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        d_output, state, (z, r, c) = inputs
        d_state += d_output
        d_c = d_state * z * (1 - c**2)
        d_reset_state = dense(d_c, candidate_back, dtype)
        d_z = d_state * (c - state) * z * (1 - z)
        d_gates = jnp.concatenate([d_z, d_reset_state * state * r * (1 - r)], axis=-1)
        d_state = d_state * (1 - z) + d_reset_state * r + dense(d_gates, gates_back, dtype)
        return d_state, (d_gates, d_c)

    inputs = (d_states, before, gates)
    d_gates, d_c = jax.lax.scan(step, jnp.zeros_like(states[0]), inputs, reverse=True)[1]

    def outer(x: jax.Array, d_y: jax.Array) -> jax.Array:
        return dense(x.reshape(-1, x.shape[-1]).T, d_y.reshape(-1, d_y.shape[-1]), dtype)

    def by_group(d_y: jax.Array) -> jax.Array:
        return d_y.reshape(len(drives.of_mel), -1, *d_y.shape[1:]).sum(1)

    d_weights = outer(before, d_gates), outer(gates.r * before, d_c)
    from_gates, from_c = jnp.split(drives.on_embedded.T, [len(gates_back)])
    return Recurrent(*(d.astype(dtype) for d in d_weights)), Drives(
        of_mel=jnp.concatenate([by_group(d_gates), by_group(d_c)], axis=-1),
        embedded=dense(d_gates, from_gates, dtype) + dense(d_c, from_c, dtype),
        on_embedded=jnp.hstack([outer(drives.embedded, d_gates), outer(drives.embedded, d_c)]),
    )


@jax.custom_vjp
def unroll(weights: Recurrent, drives: Drives) -> jax.Array:
    """The (steps, batch, rnn_dim) states, starting from zero."""
    return _unroll_forward(weights, drives)[0]


unroll.defvjp(_unroll_forward, _unroll_backward)


class CellWeights(NamedTuple):
    """Everything that runs once a sample."""

    code_drive: jax.Array  # (codes, 3 * rnn_dim): the embedding, projected.
    recurrent: Recurrent
    hidden_kernel: jax.Array
    hidden_bias: jax.Array
    logits_kernel: jax.Array
    logits_bias: jax.Array

    def logits(self, states: jax.Array) -> jax.Array:
        dtype = self.recurrent.gates.dtype
        hidden = jax.nn.relu(dense(states, self.hidden_kernel, dtype) + self.hidden_bias)
        return dense(hidden, self.logits_kernel, dtype) + self.logits_bias


def draw_code(logits: jax.Array, uniform: jax.Array, temperature: jax.Array | float) -> jax.Array:
    """Inverts the cumulative distribution, which takes one random number where Gumbel takes 256."""
    weights = jnp.exp((logits - logits.max(-1, keepdims=True)) / temperature)
    cumulative = jnp.cumsum(weights, axis=-1)
    return jnp.sum(cumulative[:, :-1] <= uniform[:, None] * cumulative[:, -1:], axis=-1)


def sample(
    weights: CellWeights,
    state: jax.Array,
    code: jax.Array,
    mel_drives: jax.Array,
    noise: jax.Array,
    choose: Callable[[jax.Array, jax.Array], jax.Array],
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Runs the cell on its own output, taking each code from `choose(logits, noise)`.

    `mel_drives` is (groups, batch, 3 * rnn_dim), and `noise` is (groups, repeat, batch): the
    samples of a group share a drive. Returns the state after each group, then the codes and the
    logits, laid out as `noise` is.
    """

    def run_group(carry: Carry, inputs: Pair) -> tuple[Carry, Any]:
        mel_drive, group_noise = inputs

        def step(carry: Carry, step_noise: jax.Array) -> tuple[Carry, Any]:
            state, code = carry
            state = advance(weights.recurrent, state, mel_drive + weights.code_drive[code])[0]
            logits = weights.logits(state)
            code = choose(logits, step_noise)
            return (state, code), (code, logits)

        carry, (codes, logits) = jax.lax.scan(step, carry, group_noise)
        return carry, (carry[0], codes, logits)

    states, codes, logits = jax.lax.scan(run_group, (state, code), (mel_drives, noise))[1]
    return states, codes, logits

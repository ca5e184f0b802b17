"""Keeping a layer's context from one window of a stream to the next.

A window overlaps the one before by all of its context, and so does each layer's output. A layer
that keeps the overlap computes only as many positions as the window wants.
"""

from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

LEAST_WEIGHTS = 25_000  # A smaller layer computes its overlap sooner than it is handed back.
KEPT = "kept"  # The Flax collection. A model keeps its overlaps if that is mutable.


class Advance(NamedTuple):
    size: int  # The positions that this window has beyond its context.
    shift: jax.Array  # How much further on the next window starts.

    def upsampled(self, rate: int) -> "Advance":
        return Advance(self.size * rate, self.shift * rate)


def advance_of(model: nn.Module, size: int, counts: jax.Array) -> Advance | None:
    streaming = model.is_mutable_collection(KEPT) and not model.is_initializing()
    return Advance(size, counts[0]) if streaming else None


def resumed(
    layer: nn.Module,
    advance: Advance | None,
    weights: int,
    outputs_from: Callable[[int], jax.Array],
) -> jax.Array:
    """A layer's whole output. `outputs_from(n)` computes all but its first n positions."""
    if advance is None or weights < LEAST_WEIGHTS:
        return outputs_from(0)
    kept: jax.Array | None = layer.get_variable(KEPT, "outputs")
    y = outputs_from(0) if kept is None else jnp.hstack([kept, outputs_from(kept.shape[1])])
    overlap = jax.lax.dynamic_slice_in_dim(y, advance.shift, y.shape[1] - advance.size, axis=1)
    layer.put_variable(KEPT, "outputs", overlap)
    return y

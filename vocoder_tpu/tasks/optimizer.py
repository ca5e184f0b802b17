"""AdamW with its schedule, and an update that never applies a non-finite gradient."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax

from vocoder_tpu.base.arrays import Params
from vocoder_tpu.base.errors import require, require_positive, require_steps


@dataclasses.dataclass(frozen=True)
class Optimizer:
    learning_rate: float = 2e-4
    b1: float = 0.9
    b2: float = 0.999
    weight_decay: float = 0.0
    clip_norm: float = 0.0  # 0 turns clipping off.
    warmup_steps: int = 0
    decay_rate: float = 1.0  # Applied every `decay_every` steps after `decay_start`.
    decay_every: int = 1000
    decay_start: int = 0
    min_learning_rate: float = 0.0

    def __post_init__(self) -> None:
        require_positive(self, "learning_rate", "decay_rate", "decay_every", prefix="optimizer.")
        require_steps(self, "warmup_steps", "decay_every", "decay_start", prefix="optimizer.")
        for name in ("b1", "b2"):
            beta = getattr(self, name)
            require(
                0 <= beta < 1 and np.float32(beta) < 1,
                f"optimizer.{name} is {beta}: it must be 0 or more, and below 1 even in float32. "
                "The largest that works is 0.9999999.",
            )
        for name in ("weight_decay", "clip_norm", "min_learning_rate"):
            value = getattr(self, name)
            require(value >= 0, f"optimizer.{name} is {value}: it must be 0 or more.")
        require(self.decay_rate <= 1, "optimizer.decay_rate must be at most 1.")

    def rate(self, step: jax.Array) -> jax.Array:
        """A function of the run's step, and not of Adam's count, which a skipped update holds."""
        decay = optax.exponential_decay(
            self.learning_rate,
            self.decay_every,
            self.decay_rate,
            self.decay_start,
            staircase=True,
            end_value=min(self.min_learning_rate, self.learning_rate)
            if self.decay_rate < 1
            else None,
        )
        warmup = optax.linear_schedule(0.0, 1.0, max(self.warmup_steps, 1))
        return jnp.asarray(warmup(step + 1) * decay(step))

    def adamw(self, rate: jax.Array | float) -> optax.GradientTransformation:
        return optax.adamw(rate, self.b1, self.b2, weight_decay=self.weight_decay)

    def init(self, params: Params) -> optax.OptState:
        return self.adamw(0.0).init(params)

    def update(
        self,
        params: Params,
        moments: optax.OptState,
        grads: Params,
        loss: jax.Array,
        rate: jax.Array,
    ) -> tuple[Params, optax.OptState, jax.Array, jax.Array]:
        """Returns new parameters and moments, the gradient's norm, and whether it was applied."""
        norm = optax.tree.norm(grads)
        finite = jnp.isfinite(norm) & jnp.isfinite(loss)
        if self.clip_norm > 0:
            # Not chained with AdamW, so that the saved moments do not depend on clipping.
            grads = optax.clip_by_global_norm(self.clip_norm).update(grads, optax.EmptyState())[0]
        updates, new_moments = self.adamw(rate).update(grads, moments, params)
        updated = (optax.apply_updates(params, updates), new_moments)
        params, moments = optax.tree.where(finite, updated, (params, moments))
        return params, moments, norm, finite

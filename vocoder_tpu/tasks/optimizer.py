"""AdamW or Muon with a schedule, an average of the weights, and only finite updates."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from vocoder_tpu.base.arrays import Params
from vocoder_tpu.base.errors import require, require_positive, require_steps

METHODS = ("adamw", "muon")
NEWTON_SCHULZ_STEPS = 4
LEAST_MUON_SIDE = 16  # A thinner matrix, such as a last layer's, is left to AdamW.
# A relative step is the usual one for weights of the first size, and shrinks down to the second.
USUAL_RMS, LEAST_RMS = 0.05, 0.01


def muon_axes(params: Params) -> Any:
    """Each kernel as a matrix from its taps and inputs to its outputs."""

    def axes(path: Any, leaf: jax.Array) -> Any:
        if (
            path[-1].key != "kernel"
            or min(leaf.size // leaf.shape[-1], leaf.shape[-1]) < LEAST_MUON_SIDE
        ):
            return None
        return optax.contrib.MuonDimensionNumbers(tuple(range(leaf.ndim - 1)), leaf.ndim - 1)

    return jax.tree.map_with_path(axes, params)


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
    method: str = "adamw"
    average_decay: float = 0.0  # Of the exponential moving average (EMA). 0 keeps none.
    # Trained layers differ twentyfold in size, and a step that suits one wrecks another.
    relative_steps: bool = False

    def __post_init__(self) -> None:
        require_positive(self, "learning_rate", "decay_rate", "decay_every", prefix="optimizer.")
        require_steps(self, "warmup_steps", "decay_every", "decay_start", prefix="optimizer.")
        require(self.method in METHODS, f"optimizer.method must be one of {', '.join(METHODS)}.")
        for name in ("b1", "b2", "average_decay"):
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

    @property
    def state_layout(self) -> dict[str, Any]:
        return {"method": self.method, "average": self.average_decay > 0}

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

    def transformation(self, rate: jax.Array | float) -> optax.GradientTransformation:
        if self.method == "adamw":
            return optax.adamw(rate, self.b1, self.b2, weight_decay=self.weight_decay)
        # Muon (Jordan et al., 2024), scaled to take AdamW's learning rates (Liu et al., 2025).
        return optax.contrib.muon(
            rate,
            ns_steps=NEWTON_SCHULZ_STEPS,
            beta=self.b1,
            weight_decay=self.weight_decay,
            adam_b1=self.b1,
            adam_b2=self.b2,
            adam_weight_decay=self.weight_decay,
            muon_weight_dimension_numbers=muon_axes,
            consistent_rms=0.2,
        )

    def averaged(self, state: Params, model: Params, step: jax.Array | int) -> Params:
        """The state's next "average" item, if it has one. Early steps are soon forgotten."""
        if not self.average_decay:
            return {}
        share = jnp.maximum(1 - self.average_decay, 9 / (10.0 + step))
        return {"average": optax.incremental_update(model, state.get("average", model), share)}

    def init(self, params: Params) -> optax.OptState:
        return self.transformation(0.0).init(params)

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
            # Not chained with the optimizer, so that the saved moments do not depend on clipping.
            grads = optax.clip_by_global_norm(self.clip_norm).update(grads, optax.EmptyState())[0]
        with jax.default_matmul_precision("highest"):  # Muon multiplies matrices.
            updates, new_moments = self.transformation(rate).update(grads, moments, params)
        if self.relative_steps:
            scaling = optax.scale_by_param_block_rms(LEAST_RMS)
            updates = scaling.update(updates, optax.EmptyState(), params)[0]
            updates = optax.tree.scale(1 / USUAL_RMS, updates)
        updated = (optax.apply_updates(params, updates), new_moments)
        params, moments = optax.tree.where(finite, updated, (params, moments))
        return params, moments, norm, finite

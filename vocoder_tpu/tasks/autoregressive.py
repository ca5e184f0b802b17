"""Training a model to predict each next mu-law code, while pruning it."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import optax

from vocoder_tpu.audio import mu_law
from vocoder_tpu.base.arrays import Params
from vocoder_tpu.base.errors import require, require_positive, require_steps, tell
from vocoder_tpu.datasets.batch import Batch, SliceShape
from vocoder_tpu.models.wavegru import WaveGru
from vocoder_tpu.tasks import pruning
from vocoder_tpu.tasks.optimizer import Optimizer
from vocoder_tpu.tasks.state import State
from vocoder_tpu.tasks.task import TASKS, DataParallel, Metrics, StepContext


@TASKS.register("autoregressive")
@dataclasses.dataclass(frozen=True)
class AutoregressiveTask:
    model: WaveGru
    optimizer: Optimizer
    segment_frames: int
    prune_steps: int = pruning.PUBLISHED_STEPS
    code_noise: float = 0.0  # The most noise on the codes that the model is fed, in codes.
    # The mel's weights are smaller than the state's, so on one ranking they are all pruned.
    prune_inputs_apart: bool = False

    @classmethod
    def from_config(
        cls, model: WaveGru, optimizer: Optimizer, segment_frames: int, config: dict[str, Any]
    ) -> "AutoregressiveTask":
        prune_steps = config["prune_steps"]
        if config["num_steps"] < prune_steps:
            tell(f"num_steps ends before prune_steps, {prune_steps}, so short of 90% sparsity.")
        added = {
            name: config[name] for name in ("code_noise", "prune_inputs_apart") if name in config
        }
        return cls(model, optimizer, segment_frames, prune_steps, **added)

    def __post_init__(self) -> None:
        require_positive(self, "prune_steps")
        require_steps(self, "prune_steps")
        require(self.code_noise >= 0, f"code_noise is {self.code_noise}: it must be 0 or more.")
        hop, trimmed = self.model.mel_spec.hop_length, self.model.trimmed_samples
        require(
            self.segment_frames * hop > trimmed,
            f"segment_length is {self.segment_frames * hop}, but upsampling uses up {trimmed} "
            f"samples. The nearest that works is {(trimmed // hop + 1) * hop}.",
        )

    @property
    def slice_shape(self) -> SliceShape:
        return SliceShape(self.segment_frames, self.model.slice_context)

    @property
    def state_layout(self) -> dict[str, Any]:
        return {}

    @classmethod
    def default_layout(cls) -> dict[str, Any]:
        return {}

    def phase(self, step: int) -> str:
        return "teacher forcing"

    def init(self, key: jax.Array, pretrained: State) -> State:
        model = pretrained.get("model") or self.model.initial_params(key)
        # A pruned model brings its masks with it, as the blocks that are all zero.
        masks = {
            name: pruning.block_magnitudes(model[name]["kernel"]) > 0
            for name in self.model.pruned_layers
        }
        state = {"model": model, "model_optimizer": self.optimizer.init(model), "masks": masks}
        return state | self.optimizer.averaged({}, model, 0)

    def step(self, state: State, batch: Batch, context: StepContext) -> tuple[State, Metrics]:
        rate = self.optimizer.rate(context.step)
        loss, grads = jax.value_and_grad(self.cross_entropy)(
            state["model"], batch, context.data_parallel, context.key if self.code_noise else None
        )
        if self.optimizer.method == "muon":
            # It mixes a kernel's entries, and the pruned ones' gradients would drown the rest.
            grads = masked(grads, state["masks"])
        model, moments, norm, finite = self.optimizer.update(
            state["model"], state["model_optimizer"], grads, loss, rate
        )
        model, masks = self.prune(model, state["masks"], context.step + 1)
        blocks = jnp.concatenate([mask.ravel() for mask in masks.values()])
        metrics = {
            "loss/cross_entropy": loss,
            "grad_norm/model": norm,
            "learning_rate": rate,
            "sparsity": 1 - jnp.mean(blocks),
            "finite": finite,
        }
        average = self.optimizer.averaged(state, model, context.step)
        average = {item: masked(params, masks) for item, params in average.items()}
        return {"model": model, "model_optimizer": moments, "masks": masks} | average, metrics

    def held_out_losses(
        self, params: Params, batch: Batch, key: jax.Array, data_parallel: DataParallel
    ) -> Metrics:
        return {"loss": self.cross_entropy(params, batch, data_parallel)}

    def cross_entropy(
        self,
        params: Params,
        batch: Batch,
        data_parallel: DataParallel,
        key: jax.Array | None = None,
    ) -> jax.Array:
        """In nats for each sample. With a key, the codes that the model is fed are noisy."""

        def per_example(params: Params, *inputs: jax.Array) -> jax.Array:
            outputs: Any = self.model.apply({"params": params}, *inputs)
            return optax.softmax_cross_entropy_with_integer_labels(*outputs).mean(0)

        codes = jnp.asarray(mu_law.encode(batch.audio))
        heard = codes if key is None else with_noise(codes, self.code_noise, key)
        return jnp.mean(data_parallel(per_example)(params, batch.mel, codes, heard))

    def prune(self, model: Params, masks: Params, steps_done: jax.Array) -> tuple[Params, Params]:
        splits = self.model.input_splits if self.prune_inputs_apart else {}

        def renewed() -> Params:
            sparsity = pruning.target_sparsity(steps_done, self.prune_steps)
            return {
                name: pruning.renew_mask(
                    mask, model[name]["kernel"], sparsity, splits.get(name, ())
                )
                for name, mask in masks.items()
            }

        kept = jax.lax.cond(
            pruning.is_renewal(steps_done, self.prune_steps), renewed, lambda: masks
        )
        return masked(model, kept), kept


def with_noise(codes: jax.Array, most: float, key: jax.Array) -> jax.Array:
    """Laplacian noise, as in LPCNet (Valin and Skoglund, 2019), and little in most examples.

    A model that cannot trust the last few samples must heed the mel and the pitch, and it learns
    to recover from its own draws.
    """
    level_key, noise_key = jax.random.split(key)
    level = most * jax.random.uniform(level_key, (len(codes), 1)) ** 2
    noise = jnp.round(level * jax.random.laplace(noise_key, codes.shape)).astype(codes.dtype)
    return jnp.clip(codes + noise, 0, mu_law.NUM_CODES - 1)


def masked(model: Params, masks: Params) -> Params:
    return model | {
        name: model[name] | {"kernel": pruning.apply_mask(mask, model[name]["kernel"])}
        for name, mask in masks.items()
    }

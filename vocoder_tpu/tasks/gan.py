"""Training a generator against critics. A recipe is a list of critics and of weighted losses."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp

from vocoder_tpu.base.arrays import Params
from vocoder_tpu.base.errors import require, require_positive, require_steps
from vocoder_tpu.datasets.batch import Batch, SliceShape
from vocoder_tpu.layers import norms
from vocoder_tpu.models.critics.base import Features
from vocoder_tpu.models.critics.ensemble import (
    Critics,
    build_critics,
    default_critic_fields,
    describe_critics,
)
from vocoder_tpu.models.gan_model import GanModel, Generated, Recording
from vocoder_tpu.tasks.losses.base import LOSSES, AdversarialLoss, ReconstructionLoss, scores_of
from vocoder_tpu.tasks.optimizer import Optimizer
from vocoder_tpu.tasks.state import State
from vocoder_tpu.tasks.task import TASKS, DataParallel, Metrics, StepContext

ADVERSARIAL, RECONSTRUCTION = "adversarial", "reconstruction"  # The phases.


@TASKS.register("gan")
@dataclasses.dataclass(frozen=True)
class GanTask:
    model: GanModel
    critics: Critics
    optimizer: Optimizer
    weights: dict[str, float]  # Of each loss, by its name in `LOSSES`.
    segment_frames: int
    critic_start_step: int = 0
    # Steps in which the critics train before the adversarial losses apply to the generator.
    critic_warmup_steps: int = 0
    teacher_forcing: bool = False  # While training, a source follows the recording's pitch.
    critic_rate_scale: float = 1.0  # Their learning rate, as a multiple of the generator's.

    @classmethod
    def from_config(
        cls, model: GanModel, optimizer: Optimizer, segment_frames: int, config: dict[str, Any]
    ) -> "GanTask":
        weights = {"adversarial": 1.0} | config["loss"]
        return cls(
            model,
            build_critics(config["critics"], model.dtype, model.mel_spec.sample_rate),
            optimizer,
            {name: weight for name, weight in weights.items() if weight},
            segment_frames,
            config["critic_start_step"],
            config["critic_warmup_steps"],
            config.get("teacher_forcing", False),
            config.get("critic_rate_scale", 1.0),
        )

    def __post_init__(self) -> None:
        require_steps(self, "critic_start_step", "critic_warmup_steps")
        require_positive(self, "critic_rate_scale")
        for name, weight in self.weights.items():
            require(weight >= 0, f"loss.{name} is {weight}: it must be 0 or more.")
        for name in self.weights.keys() & self.model.own_losses:
            require(self.teacher_forcing, f"loss.{name} needs teacher_forcing. Set that to True.")
        for name, loss in self.losses(ReconstructionLoss).items():
            require(
                self.slice_shape.f0 or not loss.needs_f0,
                f"loss.{name} is for a model that predicts F0, and this one does not. Set it to 0.",
            )

    def losses(self, kind: type) -> dict[str, Any]:
        shared = {name: LOSSES[name] for name in self.weights if name not in self.model.own_losses}
        return {name: loss for name, loss in shared.items() if isinstance(loss, kind)}

    def weighted_sum(self, terms: Metrics) -> jax.Array:
        return sum((self.weights[name] * term for name, term in terms.items()), jnp.float32(0))

    @property
    def critics_optimizer(self) -> Optimizer:
        return dataclasses.replace(self.optimizer, method="adamw", relative_steps=False)

    @property
    def slice_shape(self) -> SliceShape:
        return SliceShape(
            self.segment_frames, self.model.slice_context, "f0" in self.model.controls
        )

    @property
    def state_layout(self) -> dict[str, Any]:
        return {"critics": describe_critics(self.critics)}

    @classmethod
    def default_layout(cls) -> dict[str, Any]:
        return {"critics": default_critic_fields()}

    def phase(self, step: int) -> str:
        return ADVERSARIAL if step >= self.critic_start_step else RECONSTRUCTION

    def init(self, key: jax.Array, pretrained: State) -> State:
        model_key, critics_key = jax.random.split(key)
        model = self.model.initial_params(model_key)
        if "model" in pretrained:
            model = norms.unfold_weight_norm(pretrained["model"], like=model)
        audio = jnp.zeros((1, self.segment_frames * self.model.mel_spec.hop_length))
        critics = pretrained.get("critics") or self.critics.init(critics_key, audio)
        return {
            "model": model,
            "model_optimizer": self.optimizer.init(model),
            "critics": critics,
            "critics_optimizer": self.critics_optimizer.init(critics["params"]),
        } | self.optimizer.averaged({}, model, 0)

    def step(self, state: State, batch: Batch, context: StepContext) -> tuple[State, Metrics]:
        """Runs the generator once, updates the critics, then updates the generator against them."""
        rate = self.optimizer.rate(context.step)

        def generate(params: Params) -> Generated:
            folded, forced = norms.fold_weight_norm(params), self.teacher_forcing
            return self.generate(folded, batch, context.key, context.data_parallel, forced)

        generated, pull_back = jax.vjp(generate, state["model"])
        metrics: Metrics = {"finite": jnp.array(True)}
        if context.phase == ADVERSARIAL:
            state, metrics = self.update_critics(state, batch.audio, generated.audio, rate, context)

        def generator_loss(generated: Generated) -> tuple[jax.Array, Metrics]:
            losses = self.losses(ReconstructionLoss)
            terms = self.reconstruction_losses(losses, generated, batch, context.data_parallel)
            loss = self.weighted_sum(terms)
            if context.phase == ADVERSARIAL:
                more = self.adversarial_losses(
                    state["critics"], batch.audio, generated.audio, context
                )
                applies = context.step - self.critic_start_step >= self.critic_warmup_steps
                loss, terms = loss + applies * self.weighted_sum(more), terms | more
            return loss, terms

        (loss, terms), d_generated = jax.value_and_grad(generator_loss, has_aux=True)(generated)
        model, moments, norm, finite = self.optimizer.update(
            state["model"], state["model_optimizer"], pull_back(d_generated)[0], loss, rate
        )
        metrics |= {f"loss/{name}": term for name, term in terms.items()} | {
            "loss/generator": loss,
            "grad_norm/generator": norm,
            "learning_rate": rate,
            "finite": finite & metrics["finite"],
        }
        state = state | self.optimizer.averaged(state, model, context.step)
        return state | {"model": model, "model_optimizer": moments}, metrics

    def held_out_losses(
        self, params: Params, batch: Batch, key: jax.Array, data_parallel: DataParallel
    ) -> Metrics:
        generated = self.generate(params, batch, key, data_parallel)
        losses = self.losses(ReconstructionLoss) | {"mel": LOSSES["mel"]}
        terms = self.reconstruction_losses(losses, generated, batch, data_parallel)
        return {"loss": terms.pop("mel")} | terms

    def generate(
        self,
        params: Params,
        batch: Batch,
        key: jax.Array,
        data_parallel: DataParallel,
        forced: bool = False,
    ) -> Generated:
        apply = functools.partial(self.model.apply, method="teacher_forced" if forced else None)
        recording = [Recording(batch.audio, batch.f0)] if forced else []
        keys = jax.random.split(key, len(batch.mel))
        return data_parallel(apply)({"params": params}, batch.mel, keys, *recording)

    def reconstruction_losses(
        self,
        losses: dict[str, Any],
        generated: Generated,
        batch: Batch,
        data_parallel: DataParallel,
    ) -> Metrics:
        def per_example(_: tuple[()], generated: Generated, batch: Batch) -> Metrics:
            spec = self.model.mel_spec
            return {name: loss.per_example(generated, batch, spec) for name, loss in losses.items()}

        own = {name: x for name, x in (generated.losses or {}).items() if name in self.weights}
        return jax.tree.map(jnp.mean, data_parallel(per_example)((), generated, batch) | own)

    def adversarial_losses(
        self, critics: Params, real: jax.Array, fake: jax.Array, context: StepContext
    ) -> Metrics:
        """The generator's losses that need the critics. Only `fake` is differentiated."""
        folded = fold_critics(critics["params"], critics.get("spectral", {}))
        outputs = [context.data_parallel(self.judge)(folded, audio) for audio in (real, fake)]
        losses = self.losses(AdversarialLoss)
        return {n: self.critics.weighted(loss.of_generator, *outputs) for n, loss in losses.items()}

    def judge(self, folded: Params, audio: jax.Array) -> list[Features]:
        outputs: Any = self.critics.apply({"params": folded}, audio)
        return outputs

    def update_critics(
        self, state: State, real: jax.Array, fake: jax.Array, rate: jax.Array, context: StepContext
    ) -> tuple[State, Metrics]:
        critics, rate = state["critics"], rate * self.critic_rate_scale
        losses = {n: loss.of_critics for n, loss in self.losses(AdversarialLoss).items()}

        def score_both(folded: Params, real: jax.Array, fake: jax.Array) -> tuple[Any, ...]:
            scores = scores_of(self.judge(folded, jnp.concatenate([real, fake])))
            return tuple(zip(*(jnp.split(both, 2) for both in scores)))

        def critics_loss(params: Params) -> tuple[jax.Array, Params]:
            spectral = norms.iterate_spectral_norm(params, critics.get("spectral", {}))
            scores = context.data_parallel(score_both)(fold_critics(params, spectral), real, fake)
            terms = {n: self.critics.weighted(loss, *scores) for n, loss in losses.items() if loss}
            return self.weighted_sum(terms), spectral

        (loss, spectral), grads = jax.value_and_grad(critics_loss, has_aux=True)(critics["params"])
        params, moments, norm, finite = self.critics_optimizer.update(
            critics["params"],
            state["critics_optimizer"],
            grads,
            loss,
            rate,
        )
        # The power iteration never sees the batch, so it is sound even if the update was not.
        critics = {"params": params} | ({"spectral": spectral} if spectral else {})
        metrics = {"loss/critics": loss, "grad_norm/critics": norm, "finite": finite}
        return state | {"critics": critics, "critics_optimizer": moments}, metrics


def fold_critics(params: Params, spectral: Params) -> Params:
    return norms.fold_spectral_norm(norms.fold_weight_norm(params), spectral)

"""What the training loop asks of a task."""

import dataclasses
from collections.abc import Callable, Hashable
from typing import Any, Protocol

import jax

from vocoder_tpu.base.arrays import Params
from vocoder_tpu.base.registry import Registry
from vocoder_tpu.datasets.batch import Batch, SliceShape
from vocoder_tpu.models.base import VocoderModel
from vocoder_tpu.tasks.optimizer import Optimizer
from vocoder_tpu.tasks.state import State

Metrics = dict[str, jax.Array]
# `data_parallel(function)(shared, *batched)` runs `function` on each device's share of the batch.
DataParallel = Callable[[Callable[..., Any]], Callable[..., Any]]


@dataclasses.dataclass(frozen=True)
class StepContext:
    step: jax.Array  # How many steps came before.
    key: jax.Array
    phase: Hashable
    data_parallel: DataParallel


class Task(Protocol):
    @classmethod
    def from_config(
        cls, model: Any, optimizer: Optimizer, segment_frames: int, config: dict[str, Any]
    ) -> "Task":
        """Reads its own fields from `config`, which holds plain values."""

    @property
    def model(self) -> VocoderModel: ...

    @property
    def optimizer(self) -> Optimizer: ...

    @property
    def slice_shape(self) -> SliceShape: ...

    @property
    def state_layout(self) -> dict[str, Any]:
        """The settings, beside the model's, that a saved state cannot be resumed without."""

    @classmethod
    def default_layout(cls) -> dict[str, Any]:
        """What `state_layout` held, in effect, before each of its settings existed."""

    def phase(self, step: int) -> Hashable:
        """Steps of one phase share a compiled program."""

    def init(self, key: jax.Array, pretrained: State) -> State:
        """A first state. `pretrained` may hold a folded "model", and items saved beside it."""

    def step(self, state: State, batch: Batch, context: StepContext) -> tuple[State, Metrics]:
        """One pure update. Its metrics include "finite", which is false if it was skipped."""

    def held_out_losses(
        self, params: Params, batch: Batch, key: jax.Array, data_parallel: DataParallel
    ) -> Metrics:
        """Losses of the folded model. "loss" picks the best checkpoint."""


TASKS: Registry[type[Task]] = Registry("task", "vocoder_tpu.tasks")

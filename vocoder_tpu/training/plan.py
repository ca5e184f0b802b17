"""Everything that defines a run, as typed values."""

import dataclasses
from typing import Any

from vocoder_tpu.base.errors import MAX_STEPS, require, require_positive
from vocoder_tpu.datasets.batch import Augmentation
from vocoder_tpu.datasets.request import DataRequest
from vocoder_tpu.tasks.state import State
from vocoder_tpu.tasks.task import Task

# Of the numbers that reach the devices. Only Python counts the others, so they may be any size.
LIMITS = {"seed": MAX_STEPS, "num_steps": MAX_STEPS, "batch_size": 65_536}


@dataclasses.dataclass(frozen=True)
class Plan:
    task: Task
    data: DataRequest
    augmentation: Augmentation
    pretrained: State  # Empty, unless fine-tuning.
    config: dict[str, Any]  # Only recorded, and compared between hosts.
    seed: int
    num_steps: int
    batch_size: int
    parameter_shards: int
    log_every: int
    eval_every: int
    checkpoint_every: int  # In steps. With 0, `checkpoint_minutes` decides.
    checkpoint_minutes: float
    keep_checkpoints: int
    # No code of the user's has run, so a trace that an earlier start saved cannot be stale.
    packaged_code: bool = False

    def __post_init__(self) -> None:
        require_positive(self, "num_steps", "batch_size", "parameter_shards", "keep_checkpoints")
        require_positive(self, "log_every", "eval_every", "checkpoint_minutes")
        require(
            self.checkpoint_every >= 0,
            f"checkpoint_every is {self.checkpoint_every}. Give a number of steps, or 0 to save "
            "every checkpoint_minutes.",
        )
        require(self.seed >= 0, f"seed is {self.seed}: it must be 0 or more.")
        for field, most in LIMITS.items():
            value = getattr(self, field)
            require(value <= most, f"{field} is {value}, but it can be at most {most}.")

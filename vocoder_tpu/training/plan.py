"""Everything that defines a run, as typed values."""

import dataclasses
from typing import Any

from vocoder_tpu.base.errors import require, require_positive
from vocoder_tpu.datasets.prepare import DataRequest
from vocoder_tpu.tasks.state import State
from vocoder_tpu.tasks.task import Task

MAX_STEPS = 2**31 - 1
MAX_BATCH_SIZE = 65_536


@dataclasses.dataclass(frozen=True)
class Plan:
    task: Task
    data: DataRequest
    pretrained: State  # Empty, unless fine-tuning.
    config: dict[str, Any]  # Only recorded, and compared between hosts.
    seed: int
    num_steps: int
    batch_size: int
    parameter_shards: int
    log_every: int
    eval_every: int
    checkpoint_every: int
    keep_checkpoints: int

    def __post_init__(self) -> None:
        require_positive(self, "num_steps", "batch_size", "parameter_shards", "keep_checkpoints")
        require_positive(self, "log_every", "eval_every", "checkpoint_every")
        require(0 <= self.seed < 2**31, f"seed is {self.seed}: it must lie from 0 up to 2**31.")
        require(self.num_steps <= MAX_STEPS, f"num_steps can be at most {MAX_STEPS}.")
        require(self.batch_size <= MAX_BATCH_SIZE, f"batch_size can be at most {MAX_BATCH_SIZE}.")

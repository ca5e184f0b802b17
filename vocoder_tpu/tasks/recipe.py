"""From a config's plain values to a task, and from a task to what a workdir records of it."""

from typing import Any

from jax.typing import DTypeLike

from vocoder_tpu.base.errors import Refusal, require
from vocoder_tpu.models.description import build_model, describe_model, with_tuples
from vocoder_tpu.tasks.optimizer import Optimizer
from vocoder_tpu.tasks.task import TASKS, Task

MAX_SEGMENT_LENGTH = 2**20


def task_from(config: dict[str, Any], dtype: DTypeLike) -> Task:
    config = with_tuples(config)
    try:
        model = build_model(config, dtype)
        frames = segment_frames(config["segment_length"], model.mel_spec.hop_length)
        return TASKS[model.task].from_config(
            model, Optimizer(**config["optimizer"]), frames, config
        )
    except (KeyError, TypeError) as error:
        raise Refusal(
            f"The config has a missing or unknown field ({error}). Start from a packaged one."
        ) from None


def segment_frames(length: int, hop: int) -> int:
    nearest = min(max(round(length / hop), 1), MAX_SEGMENT_LENGTH // hop) * hop
    require(
        length == nearest,
        f"segment_length is {length}, but it must be a multiple of mel.hop_length, {hop}, up to "
        f"{MAX_SEGMENT_LENGTH}. The nearest that works is --config.segment_length={nearest}.",
    )
    return length // hop


def describe_task(task: Task) -> dict[str, Any]:
    """The settings that a saved state belongs to."""
    return (
        describe_model(task.model) | task.state_layout | {"optimizer": task.optimizer.state_layout}
    )


def with_added_fields(saved: dict[str, Any]) -> dict[str, Any]:
    """An earlier `describe_task`, with the default of each field that was added since."""
    model = build_model(saved)
    defaults = TASKS[model.task].default_layout() | {"optimizer": Optimizer().state_layout}
    sections = {name: fields | saved.get(name, {}) for name, fields in defaults.items()}
    return saved | describe_model(model) | sections

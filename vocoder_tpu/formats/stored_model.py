"""The model that a workdir stores: in its latest checkpoint, its best, or that of one step."""

import contextlib
import logging
import os
from collections.abc import Iterator
from typing import Any

import jax
from etils import epath

from vocoder_tpu.base.errors import Refusal, require, tell
from vocoder_tpu.formats.workdir import BEST, CHECKPOINTS, read_record
from vocoder_tpu.storage.files import PathLike, absolute
from vocoder_tpu.tasks.state import INFERENCE_ITEMS, inference_params

# What a command shows, and an application sees only if it asks.
NOTICES = logging.getLogger("vocoder_tpu")


def read_stored(
    path: PathLike, more_items: tuple[str, ...] = ()
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The description, and the folded "model" with those of `more_items` that are stored too.

    The description's "origin" has the name that was given, and the checkpoint's step.
    """
    workdir, choice = split_choice(absolute(path))
    record = read_record(workdir)
    if record is None:
        raise Refusal(
            f"{path} is neither a workdir nor a model folder. Give the --workdir of a run, or the "
            "--output of `import` or `export`."
        )
    # Late, as Optax is slow to import and a model folder does not need it.
    from vocoder_tpu.tasks.recipe import with_added_fields

    step, state = read_items(workdir, choice, (*INFERENCE_ITEMS, *more_items))
    folded = jax.device_get(jax.jit(inference_params)(state))
    others = {item: state[item] for item in more_items if item in state}
    return with_added_fields(record.identity) | origin(path, step), others | {"model": folded}


def split_choice(folder: epath.Path) -> tuple[epath.Path, str | None]:
    """The workdir, and the step or "best" if the path names one of its checkpoints."""
    if folder.parent.name == CHECKPOINTS and (folder.name.isdecimal() or folder.name == BEST):
        return folder.parent.parent, folder.name
    return folder, None


def origin(path: PathLike, step: int | None) -> dict[str, Any]:
    return {"origin": {"model": os.fspath(path), "step": step}}


@contextlib.contextmanager
def root_logger_untouched() -> Iterator[None]:
    """Orbax logs through absl, which gives the root logger a handler if it has none."""
    placeholder = logging.NullHandler()
    logging.root.addHandler(placeholder)
    try:
        yield
    finally:
        logging.root.removeHandler(placeholder)


@root_logger_untouched()
def read_items(
    workdir: epath.Path, choice: str | None, items: tuple[str, ...]
) -> tuple[int, dict[str, Any]]:
    # Orbax is slow to import, and a model folder does not need it.
    from vocoder_tpu.formats import checkpoints
    from vocoder_tpu.formats.scores import best_step, read_first_scores, read_scores, shortfalls

    scores = read_scores(workdir)
    if choice is None:
        step, state = checkpoints.read_latest(workdir, items)
    else:
        require(
            scores or choice != BEST,
            f"No checkpoint of {workdir} has been scored yet. The workdir itself names its latest.",
        )
        step = best_step(scores) if choice == BEST else int(choice)
        try:
            state = checkpoints.read_checkpoint(workdir, step, items)
        except checkpoints.DamagedCheckpoint as damage:
            raise Refusal(f"{damage} Choose another step.") from None
    which = {None: ", the latest", BEST: ", the best"}.get(choice, "")
    NOTICES.info("Using step %d of %s%s.", step, workdir, which)
    if found := shortfalls(step, scores, read_first_scores(workdir)):
        if step != best_step(scores):
            found.append(f"For the best, give {workdir / CHECKPOINTS / BEST}")
        tell(" ".join(found))
    return step, state

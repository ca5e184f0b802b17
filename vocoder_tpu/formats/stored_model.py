"""Opening whatever `MODEL` names: a model folder, a workdir, or one checkpoint of a workdir."""

import contextlib
import logging
import os
from collections.abc import Iterator
from typing import Any

import jax
from etils import epath

from vocoder_tpu.base.arrays import Params
from vocoder_tpu.base.errors import Refusal
from vocoder_tpu.formats.model_folder import DESCRIPTION_FILE, read_model_folder
from vocoder_tpu.formats.workdir import CHECKPOINTS, read_record
from vocoder_tpu.models.base import VocoderModel
from vocoder_tpu.models.description import build_model, describe_model
from vocoder_tpu.storage.files import PathLike, absolute
from vocoder_tpu.tasks.state import INFERENCE_ITEMS, inference_params


def read_model(path: PathLike) -> tuple[VocoderModel, Params]:
    """The model, and its folded parameters."""
    description, state = read_stored(path)
    return build_model(description), state["model"]


def read_stored(
    path: PathLike, more_items: tuple[str, ...] = ()
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The description, and the folded "model" with those of `more_items` that are stored too.

    The description's "origin" has the name that was given, and the step if that is a checkpoint.
    """
    folder = absolute(path)
    if (folder / DESCRIPTION_FILE).exists():
        model, params = read_model_folder(folder)
        return describe_model(model) | origin(path, None), {"model": params}
    one_step = folder.parent.name == CHECKPOINTS and folder.name.isdigit()
    workdir = folder.parent.parent if one_step else folder
    record = read_record(workdir)
    if record is None:
        raise Refusal(
            f"{path} is neither a workdir nor a model folder. Give the --workdir of a run, or the "
            "--output of `import` or `export`."
        )
    # Late, as Optax is slow to import and a model folder does not need it.
    from vocoder_tpu.tasks.recipe import with_added_fields

    step, state = read_items(
        workdir, int(folder.name) if one_step else None, (*INFERENCE_ITEMS, *more_items)
    )
    folded = jax.device_get(jax.jit(inference_params)(state))
    others = {item: state[item] for item in more_items if item in state}
    return with_added_fields(record.identity) | origin(path, step), others | {"model": folded}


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
    workdir: epath.Path, step: int | None, items: tuple[str, ...]
) -> tuple[int, dict[str, Any]]:
    # Orbax is slow to import, and a model folder does not need it.
    from vocoder_tpu.formats import checkpoints

    if step is None:
        return checkpoints.read_latest(workdir, items)
    try:
        return step, checkpoints.read_checkpoint(workdir, step, items)
    except checkpoints.DamagedCheckpoint as damage:
        raise Refusal(f"{damage} Choose another step.") from None

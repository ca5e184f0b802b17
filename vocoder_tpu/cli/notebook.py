"""`train`, called from an application that owns the process, such as a notebook."""

import argparse
import contextlib
import copy
import os
import signal
import threading
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn, TypeAlias

import jax
from etils.epath import gpath
from ml_collections import ConfigDict

from vocoder_tpu.base.errors import Refusal, require
from vocoder_tpu.cli.flags import parse
from vocoder_tpu.cli.train import alone_in, checked_workdir, train_as_asked
from vocoder_tpu.storage.files import PathLike, RemotePath, is_remote

Config: TypeAlias = ConfigDict | PathLike

_training = threading.Lock()  # Orbax numbers its saves once for the whole process.


class RefusingParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise Refusal(f"vocoder_tpu.train takes the flags of `train` as keywords: {message}.")


def train(config: Config, workdir: PathLike, options: Mapping[str, Any]) -> int:
    require(workdir, "workdir is empty. Give the folder for this run.")
    named = isinstance(config, str | os.PathLike)
    require(
        named or isinstance(config, ConfigDict),
        f"config is a {type(config).__name__}. Give a ConfigDict, or a name such as 'hifigan:v2'.",
    )
    words = as_flags({"config": config if named else "", "workdir": workdir, **options})
    flags = parse(["train", *words], RefusingParser)
    if not named:
        flags.config = copy.deepcopy(config)
    require(
        jax.distributed.is_initialized() or (jax.process_count(), flags.num_processes) == (1, None),
        "For several hosts, call jax.distributed.initialize() on each before any other use of JAX.",
    )
    require(_training.acquire(blocking=False), "This process is training already. Wait for that.")
    try:
        with own_bucket_client():
            folder = checked_workdir(flags)
            with alone_in(folder, jax.process_index()):
                outcome = train_as_asked(flags, folder)
    finally:
        _training.release()
    if outcome.signal:  # The checkpoint is saved, and the signal was meant for the application.
        signal.raise_signal(outcome.signal)
    return outcome.step


def as_flags(options: Mapping[str, Any]) -> Iterator[str]:
    for name, given in options.items():
        for value in given if isinstance(given, list | tuple) else [given]:
            if value is not None and value is not False:
                yield f"--{name}" if value is True else f"--{name}={value}"


@contextlib.contextmanager
def own_bucket_client() -> Iterator[None]:
    """Meanwhile, Orbax and TFDS open gs:// paths as this package does, and not by TensorFlow."""
    paths: Any = gpath.PosixGPath
    usual = paths._backend.fget
    paths._backend = property(lambda path: RemotePath._backend if is_remote(path) else usual(path))
    try:
        yield
    finally:
        del paths._backend

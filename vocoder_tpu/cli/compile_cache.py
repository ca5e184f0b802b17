"""Keeping compiled programs between runs."""

import contextlib
import os
import re
import warnings
from typing import Any

import jax

from vocoder_tpu.base.errors import BucketFailure
from vocoder_tpu.storage.caches import cache_folder
from vocoder_tpu.storage.files import PathLike, absolute

UNREADABLE = "Error reading persistent compilation cache entry for '(.*?)'"
_show_warning = warnings.showwarning


def keep_compiled_programs(folder: PathLike | None = None) -> None:
    """In JAX_COMPILATION_CACHE_DIR if that is set, or else in `folder` or the user's cache."""
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update(
            "jax_compilation_cache_dir", os.fspath(folder or cache_folder("compiled"))
        )
    # On a GPU, XLA would keep its own cache there too, and fail if it could not write it.
    jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
    warnings.filterwarnings("ignore", "Error writing persistent compilation cache")
    warnings.filterwarnings("always", UNREADABLE)
    warnings.showwarning = discard_unreadable
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


def discard_unreadable(message: Warning | str, *details: Any, **more: Any) -> None:
    """JAX compiles a program that it cannot read, but would never write over the damaged file.

    Its warning names only the function, so all of that function's programs go.
    """
    if not (unreadable := re.match(UNREADABLE, str(message))):
        return _show_warning(message, *details, **more)
    with contextlib.suppress(OSError, BucketFailure):
        for path in absolute(jax.config.values["jax_compilation_cache_dir"]).iterdir():
            if path.name.startswith(f"{unreadable[1]}-"):
                path.unlink()

"""Keeping compiled programs between runs."""

import os
import warnings

import jax

from vocoder_tpu.storage.caches import cache_folder
from vocoder_tpu.storage.files import PathLike


def keep_compiled_programs(folder: PathLike | None = None) -> None:
    """In JAX_COMPILATION_CACHE_DIR if that is set, or else in `folder` or the user's cache."""
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update(
            "jax_compilation_cache_dir", os.fspath(folder or cache_folder("compiled"))
        )
    # On a GPU, XLA would keep its own cache there too, and fail if it could not write it.
    jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
    # JAX compiles a program that it cannot read, and would warn of each one.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)

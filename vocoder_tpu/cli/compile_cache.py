"""Keeping compiled programs between runs."""

import os

import jax

from vocoder_tpu.storage.caches import cache_folder
from vocoder_tpu.storage.files import PathLike, is_remote


def keep_compiled_programs(folder: PathLike | None = None) -> None:
    """In JAX_COMPILATION_CACHE_DIR if that is set, or else in `folder` or the user's cache."""
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update(
            "jax_compilation_cache_dir", os.fspath(folder or cache_folder("compiled"))
        )
    if is_remote(jax.config.values["jax_compilation_cache_dir"]):
        # On a GPU, XLA would keep its own cache there too, and it cannot open a bucket.
        jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)

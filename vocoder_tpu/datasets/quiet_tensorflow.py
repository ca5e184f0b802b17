"""TensorFlow, imported so that it prints nothing and leaves the accelerators to JAX."""

import os

# NO_GCE_CHECK must stay unset: it would hide a TPU VM's own account from gcsfs.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # It logs errors about strings.

# Its first lines come before it reads that level.
_stderr = os.dup(2)
try:
    with open(os.devnull, "w") as _nowhere:
        os.dup2(_nowhere.fileno(), 2)
    import tensorflow as tf

    for _kind in ("GPU", "TPU"):
        tf.config.set_visible_devices([], _kind)
finally:
    os.dup2(_stderr, 2)
    os.close(_stderr)

__all__ = ["tf"]

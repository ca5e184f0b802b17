"""TensorFlow, imported so that it leaves the accelerators to JAX, and in a command, quietly."""

import os

# NO_GCE_CHECK must stay unset: it would hide a TPU VM's own account from gcsfs.
_stderr = os.dup(2)
try:
    # Its first lines come before it reads its log level. The command line sets this variable.
    if os.environ.get("VOCODER_TPU_QUIET_TENSORFLOW") == "1":
        with open(os.devnull, "w") as _nowhere:
            os.dup2(_nowhere.fileno(), 2)
    import tensorflow as tf

    for _kind in ("GPU", "TPU"):
        tf.config.set_visible_devices([], _kind)
finally:
    os.dup2(_stderr, 2)
    os.close(_stderr)

__all__ = ["tf"]

"""A convolution layer for a CPU, written for Numba and called by XLA.

In XLA, a Winograd convolution with its activation and bias takes seven passes over memory. Here a
few tiles at a time go through all of them in one core's cache. Training uses it for layers and
their inputs' gradients. BigVGAN's anti-aliased Snake is here too, with its gradient.
"""

import jax
import jaxlib

from vocoder_tpu.kernels.target import current_target, is_pure_jax

TARGET = "vocoder_tpu_convolve"  # Its name in a program. Importing `handler` registers it.
# `handler` reads XLA's structs by offset. Add a release once tests/kernels/test_native.py passes.
KNOWN_JAXLIBS = ("0.10.2", "0.11.2", "0.12.2")


def takes(x: jax.Array) -> bool:
    """Whether the trace under way may hand `x` to these kernels."""
    known = current_target() == "cpu" and jaxlib.__version__ in KNOWN_JAXLIBS
    return known and x.dtype == "float32" and not is_pure_jax()

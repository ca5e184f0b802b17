"""A convolution layer for synthesis on a CPU, written for Numba and called by XLA.

In XLA, a Winograd convolution with its activation and bias takes seven passes over memory. Here a
few tiles at a time go through all of them in one core's cache. Training uses it for the critics'
2-D layers. BigVGAN's anti-aliased Snake is here too, with its gradient.
"""

import jaxlib

TARGET = "vocoder_tpu_convolve"  # Its name in a program. Importing `handler` registers it.
# `handler` reads XLA's structs by offset. Add a release once tests/kernels/test_native.py passes.
KNOWN_JAXLIBS = ("0.10.2", "0.11.2", "0.12.2")


def is_usable() -> bool:
    return jaxlib.__version__ in KNOWN_JAXLIBS

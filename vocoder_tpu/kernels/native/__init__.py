"""A convolution layer for synthesis on a CPU, written for Numba and called by XLA.

XLA's tiled form takes five passes over memory, and the activation and the bias two more. Here a few
tiles at a time go through all of them while they are in one core's cache. WaveGRU's sampler
shares `simd` and `compiling`.
"""

TARGET = "vocoder_tpu_convolve"  # Its name in a program. Importing `handler` registers it.

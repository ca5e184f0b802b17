"""Estimates of when tiling a convolution pays on a CPU, fitted to timings of the models' layers.

The unit is the time of one multiply-add in a large matrix product.
"""

from vocoder_tpu.base.arrays import ceil_div
from vocoder_tpu.kernels.sweep import Sweep
from vocoder_tpu.kernels.winograd_matrices import count_products

TILES = (6, 8, 16, 24, 32, 48, 64, 72, 84, 96)
MOVE = 35  # Writing a number to memory and reading it back.
RAMP = 16  # A product with n columns takes as long as one with n + RAMP would at the peak rate.
GROUPED = 5  # A convolution for each group, with its gradients, beside one of the same work.


def best_tile(sweep: Sweep, batch: int, inputs: int, features: int, groups: int) -> int | None:
    """The fastest length of tile, or None if a direct form beats it. `inputs` is of one group."""
    taps, depth = ceil_div(sweep.taps, sweep.stride), sweep.stride * inputs

    def cost(tile: int) -> float:
        size, products = tile - taps + 1, count_products(tile)
        rows = batch * sweep.runs(size) * sweep.dilation
        into = groups * depth * (products * (tile + MOVE) + tile * MOVE)
        out_of = features * (products * (size + MOVE) + size * MOVE)
        mixing = products * depth * (features + 2 * RAMP * groups)
        return rows * (into + mixing + out_of) + products * depth * features * (taps + 2 * MOVE)

    tile = min((tile for tile in TILES if tile > taps), key=cost, default=None)
    products = sweep.taps * inputs * (features + RAMP) * (GROUPED if groups > 1 else 1)
    direct = batch * sweep.outputs * (products + 2 * MOVE * features)
    return tile if tile and taps > 1 and cost(tile) < direct else None

"""Ways to correlate a tile with a kernel in few multiplications.

Each is three matrices: outputs = merge @ ((on_tile @ tile) * (on_kernel @ kernel)).
"""

import functools
from typing import NamedTuple

import numpy as np

POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)  # Any more, and float32 loses a digit.
LONGEST_TOOM_COOK = len(POINTS) + 1


class WinogradMatrices(NamedTuple):
    on_tile: np.ndarray  # (products, tile)
    on_kernel: np.ndarray  # (products, taps)
    merge: np.ndarray  # (tile - taps + 1, products)


def count_products(tile: int) -> int:
    return tile if tile <= LONGEST_TOOM_COOK else 3 * tile // 2 - 1


@functools.cache
def winograd_matrices(tile: int, taps: int) -> WinogradMatrices:
    """A tile longer than `LONGEST_TOOM_COOK` must be even."""
    matrices = toom_cook(tile, taps) if tile <= LONGEST_TOOM_COOK else fourier(tile, taps)
    return WinogradMatrices(*(matrix.astype(np.float32) for matrix in matrices))


def toom_cook(tile: int, taps: int) -> WinogradMatrices:
    """Evaluates polynomials at `POINTS` and at infinity (Lavin and Gray, 2016)."""

    def evaluate(terms: int) -> np.ndarray:
        return np.vstack([np.vander(POINTS[: tile - 1], terms, increasing=True), np.eye(terms)[-1]])

    return WinogradMatrices(
        np.linalg.inv(evaluate(tile)).T, evaluate(taps), evaluate(tile - taps + 1).T
    )


def fourier(tile: int, taps: int) -> WinogradMatrices:
    """The real DFT, with three real products for each complex one.

    The kernel takes the awkward factors, so the other two are a Hartley transform and a few sums.
    """
    angles = 2 * np.pi / tile * np.outer(np.arange(1, tile // 2), np.arange(tile))
    cos, sin = np.cos(angles), np.sin(angles)
    real_bins = np.stack([np.ones(tile), (-1.0) ** np.arange(tile)])
    on_tile = np.vstack([real_bins, cos + sin, cos - sin, 2 * cos])
    on_kernel = np.vstack([real_bins, sin - cos, -cos - sin, cos]) / tile
    merge = np.vstack([real_bins, cos - sin, cos + sin, 2 * cos]).T
    return WinogradMatrices(on_tile, on_kernel[:, :taps], merge[: tile - taps + 1])

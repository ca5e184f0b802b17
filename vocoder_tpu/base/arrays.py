"""The types of arrays, and arithmetic on their lengths."""

from typing import Any

# NumPy's or JAX's. A function that takes one returns the kind that it was given.
Array = Any
# A network's weights: nested dicts of arrays, by the names of its layers.
Params = dict[str, Any]


def ceil_div(a: Any, b: int) -> Any:
    """`a / b`, rounded up. `a` may be an array, or a symbolic length."""
    return -(-a // b)


def crop(x: Array, length: int) -> Array:
    """The middle `length` positions of (batch, positions, ...)."""
    start = (x.shape[1] - length) // 2
    return x[:, start : start + length]

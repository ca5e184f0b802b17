"""Counts the useful arithmetic of a function: its layers, computed the textbook way."""

import math
from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params

from vocoder_tpu.kernels.target import lowering_for


def useful_flops(function: Callable[..., Any], *arguments: Any) -> float:
    with lowering_for("portable"):
        return 2 * count_all(jax.make_jaxpr(function)(*arguments).jaxpr)


def count_all(jaxpr: Jaxpr) -> float:
    return sum(map(count_products, jaxpr.eqns))


def count_products(equation: JaxprEqn) -> float:
    name, params = equation.primitive.name, equation.params
    if name not in ("dot_general", "conv_general_dilated"):
        repeats = params["length"] if name == "scan" else 1
        return repeats * sum(map(count_all, jaxprs_in_params(params)))
    if params["precision"]:  # A Fourier transform, which an FFT would do in far fewer.
        return 0
    avals: list[Any] = [variable.aval for variable in (equation.invars[1], equation.outvars[0])]
    kernel, output = avals
    if name == "dot_general":
        summed = params["dimension_numbers"][0][1]
        return output.size * math.prod(kernel.shape[axis] for axis in summed)
    features = kernel.shape[params["dimension_numbers"].rhs_spec[0]]
    # The gradient of a strided layer spreads its input out with zeros.
    return output.size * kernel.size / features / math.prod(params["lhs_dilation"])

"""Weight norm and spectral norm, as functions of a tree of parameters.

A normed layer holds `gain` (weight norm), or has `u` and `sigma` in a tree of spectral state.
Folding turns either into a plain kernel, once a step however often the network then runs.
"""

import jax
import jax.numpy as jnp

from vocoder_tpu.base.arrays import Params


def kernel_norm(kernel: jax.Array, gain_shape: tuple[int, ...]) -> jax.Array:
    """The L2 norm over the axes that share a gain."""
    axes = tuple(axis for axis, size in enumerate(gain_shape) if size == 1)
    return jnp.sqrt(jnp.sum(kernel**2, axes, keepdims=True) + 1e-12)


def fold_weight_norm(params: Params) -> Params:
    """kernel <- gain * kernel / |kernel| (Salimans and Kingma, 2016)."""
    if "gain" in params:
        layer = dict(params)
        gain = layer.pop("gain")
        return layer | {
            "kernel": layer["kernel"] * (gain / kernel_norm(layer["kernel"], gain.shape))
        }
    return {
        name: fold_weight_norm(child) if isinstance(child, dict) else child
        for name, child in params.items()
    }


def unfold_weight_norm(folded: Params, like: Params) -> Params:
    """Gives `folded` the gains that `like` has, leaving the function that it computes as it is."""
    if "gain" in like:
        return folded | {"gain": kernel_norm(folded["kernel"], like["gain"].shape)}
    return {
        name: unfold_weight_norm(child, like[name]) if isinstance(child, dict) else child
        for name, child in folded.items()
    }


def iterate_spectral_norm(params: Params, spectral: Params) -> Params:
    """One power iteration (Miyato et al., 2018). Gradients reach the kernels through `sigma`."""
    if "u" not in spectral:
        return {name: iterate_spectral_norm(params[name], spectral[name]) for name in spectral}

    def unit(vector: jax.Array) -> jax.Array:
        return jax.lax.stop_gradient(vector * jax.lax.rsqrt(jnp.sum(vector**2) + 1e-4))

    matrix = params["kernel"].reshape(-1, params["kernel"].shape[-1])
    v = unit(jnp.matmul(matrix, spectral["u"], precision="highest"))
    projected = jnp.matmul(v, matrix, precision="highest")
    u = unit(projected)
    return {"u": u, "sigma": jnp.sum(projected * u)}


def fold_spectral_norm(params: Params, spectral: Params) -> Params:
    """kernel <- kernel / sigma."""
    if "sigma" in spectral:
        return params | {"kernel": params["kernel"] / spectral["sigma"]}
    return params | {name: fold_spectral_norm(params[name], spectral[name]) for name in spectral}

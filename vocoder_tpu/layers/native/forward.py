"""JAX's side of the call."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from vocoder_tpu.layers.bilinear import bilinear
from vocoder_tpu.layers.native.handler import TARGET
from vocoder_tpu.layers.native.kernel import Plan
from vocoder_tpu.layers.surround import Surround


def native(x: jax.Array, kernel: jax.Array, surround: Surround, plan: Plan) -> jax.Array:
    """An unstrided layer in float32. It has no gradient."""
    slope, edges, bias, skip = surround
    batch, filling = len(x), (0, plan.width - plan.features)
    inside: tuple[ArrayLike, ArrayLike] = 0, plan.length
    if edges and edges.clip:
        inside, plan = edges.clip, plan._replace(origin=edges.origin(x))
    plan = plan._replace(skip_length=0 if skip is None else skip.shape[1])
    shapes = (batch, plan.outputs, plan.features), (plan.products, plan.packed_step)
    run = jax.ffi.ffi_call(TARGET, [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes])
    return run(
        np.array(plan, np.int32),  # The rest are in the order of `kernel.Buffers`.
        *(jnp.broadcast_to(end, (batch, 1)).astype(jnp.int32) for end in inside),
        np.float32(slope),
        x,
        jnp.pad(kernel, [(0, 0), (0, 0), filling]),
        bilinear(plan.tile, plan.taps).on_kernel if plan.tile else np.eye(plan.taps, dtype="f"),
        np.zeros(plan.width, "f") if bias is None else jnp.pad(bias.astype(x.dtype), filling),
        x if skip is None else skip.astype(x.dtype),  # Not read if `skip_length` is 0.
    )[0]

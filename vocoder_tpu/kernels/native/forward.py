"""JAX's side of the call."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from vocoder_tpu.kernels.fused import FusedOps
from vocoder_tpu.kernels.native.handler import TARGET
from vocoder_tpu.kernels.native.kernel import Plan
from vocoder_tpu.kernels.native.plan import best_plan
from vocoder_tpu.kernels.sweep import Sweep
from vocoder_tpu.kernels.winograd_matrices import winograd_matrices


def native(x: jax.Array, kernel: jax.Array, fused: FusedOps, sweep: Sweep) -> jax.Array:
    """An unstrided layer in float32. It has no gradient."""
    return by_plan(x, kernel, fused, best_plan(sweep, len(x), *kernel.shape[1:]))


def by_plan(x: jax.Array, kernel: jax.Array, fused: FusedOps, plan: Plan) -> jax.Array:
    slope, inside, bias, skip = fused
    batch, taps, filling = len(x), plan.taps, (0, plan.width - plan.features)
    ends: tuple[ArrayLike, ArrayLike] = inside or (0, plan.length)
    plan = plan._replace(skip_length=0 if skip is None else skip.shape[1])
    shapes = (batch, plan.outputs, plan.features), (plan.products, plan.packed_step)
    run = jax.ffi.ffi_call(TARGET, [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes])
    return run(
        np.array(plan, np.int32),  # The rest are in the order of `kernel.Buffers`.
        *(jnp.broadcast_to(end, (batch, 1)).astype(jnp.int32) for end in ends),
        np.float32(slope),
        x,
        jnp.pad(kernel, [(0, 0), (0, 0), filling]),
        winograd_matrices(plan.tile, taps).on_kernel if plan.tile else np.float32(0),
        np.zeros(plan.width, "f") if bias is None else jnp.pad(bias.astype(x.dtype), filling),
        x if skip is None else skip.astype(x.dtype),  # Not read if `skip_length` is 0.
    )[0]

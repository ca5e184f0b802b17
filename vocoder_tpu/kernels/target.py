"""Which backend the layers pick their forms for, while a function is being traced."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Literal

import jax
import numpy as np
from jax.typing import DTypeLike

Target = Literal["cpu", "gpu", "tpu", "portable"]

# Unlike a context variable, this is part of the key of JAX's caches of traces.
_override = jax.make_user_context(default_value=None)
_use = jax.make_user_context(default_value="training")


@contextmanager
def lowering_for(target: Target) -> Iterator[None]:
    """Traces for `target`, whatever this machine has.

    "portable" is for exports: plain convolutions, no custom gradients, and symbolic lengths.
    """
    with _override(target):
        yield


def current_target() -> str:
    return _override.value or jax.default_backend()


def true_precision(dtype: DTypeLike) -> AbstractContextManager[Any]:
    """Makes float32 products be float32. A TPU would round their operands to bfloat16."""
    rounds = current_target() == "tpu" and np.dtype(dtype) == np.float32
    return jax.default_matmul_precision("highest") if rounds else nullcontext()


def forward_only() -> AbstractContextManager[Any]:
    """Promises that the trace is run on one device of this process, and never differentiated."""
    return _use("forward")


def pure_jax() -> AbstractContextManager[Any]:
    """For a trace that its caller may map, shard or export, and so must call nothing of ours."""
    return _use("any")


def is_forward_only() -> bool:
    return _use.value == "forward"


def is_pure_jax() -> bool:
    return _use.value == "any"

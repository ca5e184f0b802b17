"""NumPy's matrix products, on the calling thread alone.

Ours are small. After a threaded one, BLAS's idle threads spin for long enough to halve the speed of
the synthesis or the train step that follows.
"""

import functools
import os
from typing import Any

import numpy as np

SET_ON_IMPORT = "KMP_DUPLICATE_LIB_OK"  # By threadpoolctl. We leave the environment as it was.


@functools.cache
def libraries() -> list[Any]:
    was_set = SET_ON_IMPORT in os.environ
    import threadpoolctl

    if not was_set:
        os.environ.pop(SET_ON_IMPORT, None)
    return threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers


def matmul(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    # A count of 1 is never put back: it may be another thread's, and would then stay.
    usual = [(blas, count) for blas in libraries() if (count := blas.num_threads) > 1]
    try:
        for blas, _ in usual:
            blas.set_num_threads(1)
        return x @ y
    finally:
        for blas, count in usual:
            blas.set_num_threads(count)

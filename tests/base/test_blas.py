from concurrent.futures import ThreadPoolExecutor

import numpy as np
import threadpoolctl

from vocoder_tpu.audio.stft import exact_matmul
from vocoder_tpu.base import blas


def thread_counts():
    return {library.num_threads for library in blas.libraries()}


class Watched(np.ndarray):
    def __matmul__(self, other):
        return thread_counts()


def test_a_product_has_one_thread_and_the_application_gets_its_own_back():
    x = np.ones((200, 200), "f")
    with threadpoolctl.threadpool_limits(3, "blas"):
        assert exact_matmul(x.view(Watched), x) == {1}
        with ThreadPoolExecutor(8) as pool:
            assert all((y == 200).all() for y in pool.map(exact_matmul, [x] * 400, [x] * 400))
        assert thread_counts() == {3}

"""Which of WaveGRU's two samplers a CPU runs."""

from collections.abc import Callable
from typing import Any

import numpy as np

from vocoder_tpu.base.arrays import Array, Params
from vocoder_tpu.models.base import VocoderModel
from vocoder_tpu.models.wavegru.sparse_renderer import PART, SparseRenderer
from vocoder_tpu.models.window import Renderer, Window

# The kernel reads every kept weight for each clip, where the scan reads all of them once for a
# batch. So the scan wins only when both of these are reached.
SCAN_DENSITY, SCAN_CLIPS_A_CORE = 0.75, 4
MAX_SCAN_CLIPS = 16


class ScanForBigBatches:
    """For weights that are hardly pruned yet."""

    def __init__(self, kernel: SparseRenderer, scan: Renderer) -> None:
        # Short, since the scan holds the drives of a whole window.
        self.window_sizes: tuple[int, ...] = (PART, 2 * PART)
        self.max_clips, self.max_windows = MAX_SCAN_CLIPS, 1
        self._kernel, self._scan = kernel, scan

    def start(self, clips: int) -> Any:
        return self._renderer(clips).start(clips)

    def for_one_stream(self) -> Renderer:
        return self._kernel

    def render(self, carry: Any, window: Window) -> tuple[Any, np.ndarray]:
        return self._renderer(len(window.mel)).render(carry, window)

    def _renderer(self, clips: int) -> Renderer:
        return self._scan if clips >= SCAN_CLIPS_A_CORE * self._kernel.max_clips else self._kernel


def choose_cpu_sampler(
    model: VocoderModel,
    repeat: int,
    params: Params,
    pruned: list[Array],
    in_jax: Callable[[], Renderer],
) -> Renderer:
    kernel = SparseRenderer(model, repeat, params)
    density = sum(map(np.count_nonzero, pruned)) / sum(map(np.size, pruned))
    if density < SCAN_DENSITY or SCAN_CLIPS_A_CORE * kernel.max_clips > MAX_SCAN_CLIPS:
        return kernel
    return ScanForBigBatches(kernel, in_jax())

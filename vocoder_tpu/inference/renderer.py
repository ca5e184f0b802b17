"""Running a model on windows. There are few window sizes, so there are few compilations."""

import copy
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from etils import epath

from vocoder_tpu.base.arrays import Params
from vocoder_tpu.base.parallel import MAX_THREADS, usable_cores
from vocoder_tpu.inference.saved_traces import SavedTraces, trace_folder
from vocoder_tpu.kernels.target import forward_only, pure_jax
from vocoder_tpu.layers.streaming import KEPT
from vocoder_tpu.models.base import VocoderModel
from vocoder_tpu.models.window import Renderer, Window
from vocoder_tpu.storage.files import is_remote

# On a CPU, padding costs as much as frames do, and a longer window would leave the cache.
CPU_WINDOWS, ACCELERATOR_WINDOWS = (8, 16, *range(24, 145, 24)), (8, 64, 512)


@functools.partial(jax.jit, static_argnums=0)
def render_window(
    model: VocoderModel, carry: Any, params: Params, window: Window, kept: Params | None
) -> Any:
    """Shared by every renderer, so that each evaluation during training does not compile anew."""
    variables, mutable = {"params": params} | (kept or {}), [] if kept is None else [KEPT]
    with jax.default_matmul_precision("highest"), forward_only():
        (carry, audio), overlaps = model.apply(
            variables, carry, window, method="render", mutable=mutable
        )
    return carry, (audio, overlaps)


@functools.partial(jax.jit, static_argnums=0)
def render_clips(model: VocoderModel, params: Params, mel: Any, seed: Any, f0: Any) -> Any:
    with jax.default_matmul_precision("highest"), pure_jax():
        return model.apply({"params": params}, mel, seed, f0, method="render_clips")


@functools.cache
def window_program(traces: epath.Path | None) -> Callable[..., Any]:
    if traces is None or is_remote(traces) or jax.process_count() > 1:
        return render_window
    return SavedTraces(render_window, traces)


class JaxRenderer:
    """Any model, on the default device, in full float32."""

    def __init__(self, model: VocoderModel, params: Params) -> None:
        on_cpu = jax.default_backend() == "cpu"
        self._model = model
        self.window_sizes = CPU_WINDOWS if on_cpu else ACCELERATOR_WINDOWS
        self.max_clips = 2 if on_cpu else 16
        independent = on_cpu and not jax.tree.leaves(self.start(1))  # No window needs the last.
        # Cores that share the layers of one window can spend half their time trading activations.
        self.max_windows = min(usable_cores(), MAX_THREADS) if independent else 1
        self._kept: Params | None = None  # By the layers, from a stream's last window.
        self._params = jax.device_put(params)
        # The key of a saved trace covers this package's source, and not that of a user's own model.
        packaged = type(model).__module__.startswith("vocoder_tpu.")
        self._program = window_program(trace_folder()) if packaged else render_window

    def start(self, clips: int) -> Any:
        return jax.device_get(self._model.initial_carry(clips))

    def render(self, carry: Any, window: Window) -> tuple[Any, np.ndarray]:
        # A carry left on the device would differ in kind from the first, and compile again.
        carry, (audio, kept) = self._program(self._model, carry, self._params, window, self._kept)
        self._kept = None if self._kept is None else kept
        return jax.device_get((carry, audio))

    def for_one_stream(self) -> Renderer:
        renderer = copy.copy(self)
        renderer._kept = {}
        return renderer


def choose_renderer(model: VocoderModel, params: Params) -> Renderer:
    return model.choose_renderer(params, lambda: JaxRenderer(model, params))

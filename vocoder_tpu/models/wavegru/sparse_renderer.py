"""WaveGRU on a CPU: JAX makes the conditioning, a part ahead of the kernel that samples from it."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from vocoder_tpu.audio.mu_law import NUM_CODES, START_CODE
from vocoder_tpu.base.arrays import Params
from vocoder_tpu.base.parallel import MAX_THREADS, map_at_once, usable_cores
from vocoder_tpu.kernels.sparse_gru import sampler
from vocoder_tpu.kernels.sparse_gru.weights import aligned_zeros, pack_cell, whole_vectors
from vocoder_tpu.models.base import VocoderModel
from vocoder_tpu.models.window import Window

# Frames conditioned at once. The kernel waits for the first part, and shorter ones fall behind it.
PART = 16


class ClipCarry(NamedTuple):
    state: np.ndarray
    code: int
    sample: np.float32  # The last output, for de-emphasis.


class Part(NamedTuple):
    frames: int  # The arrays may cover more.
    conditioning: jax.Array
    noise: jax.Array


def bind_weights(function: Callable[[Window], Any]) -> Callable[[Window], Any]:
    """Like `jax.jit`, but what follows from the weights alone is computed only once a size.

    Summing the upsampling kernels' taps would otherwise take ten times as long as a part does.
    """
    compiled = {}

    def staged(window: Window) -> Any:
        with jax.ensure_compile_time_eval():
            return function(window)

    def call(window: Window) -> Any:
        if (size := window.mel.shape) not in compiled:
            traced = jax.make_jaxpr(staged)(window)
            run = jax.jit(functools.partial(jax.core.eval_jaxpr, traced.jaxpr))
            compiled[size] = functools.partial(run, jax.device_put(traced.consts))
        return compiled[size](*jax.tree.leaves(window))

    return call


class SparseRenderer:
    """Skips the blocks that pruning has zeroed. Each clip of a batch has a thread of its own."""

    def __init__(self, model: VocoderModel, repeat: int, params: Params) -> None:
        """`repeat` is the number of samples that share one conditioning vector."""
        self._model = model
        self.window_sizes: tuple[int, ...] = (24 * PART,)
        # Rounded down to a power of two, since batches are filled to one.
        self.max_clips = min(1 << (usable_cores().bit_length() - 1), MAX_THREADS)
        self.max_windows = 1
        self._repeat = repeat
        self._cell = pack_cell(params)
        self._width = len(self._cell.hidden_bias)
        weights = jax.device_put({"params": params})
        self._inputs = bind_weights(functools.partial(model.apply, weights, method="window_inputs"))

    def start(self, clips: int) -> list[ClipCarry]:
        return [ClipCarry(aligned_zeros(self._width), START_CODE, np.float32(0))] * clips

    def for_one_stream(self) -> "SparseRenderer":
        return self

    def render(self, carry: list[ClipCarry], window: Window) -> tuple[list[ClipCarry], np.ndarray]:
        samples = int(window.count.max()) * self._model.mel_spec.hop_length
        audio = np.zeros((len(carry), samples), np.float32)

        def render_clip(clip: int) -> ClipCarry:
            parts = self._parts(window, clip)
            return self._sample(carry[clip], parts, np.float32(window.temperature), audio[clip])

        return map_at_once(render_clip, range(len(carry))), audio.clip(-1, 1)

    def _parts(self, window: Window, clip: int) -> Iterator[Part]:
        """Stops at the clip's end. JAX returns at once, and computes a part in the background."""
        count = int(min(window.count[clip], window.remaining[clip]))
        one = slice(clip, clip + 1)
        for done in range(0, count, PART):
            frames = min(PART, count - done)
            part = Window(
                mel=window.mel[one, done : done + PART + 2 * self._model.context_frames],
                position=window.position[one] + done,
                remaining=window.remaining[one] - done,
                count=np.full(1, frames, np.int32),
                seed=window.seed[one],
            )
            yield Part(frames, *self._inputs(part))

    def _sample(
        self, carry: ClipCarry, parts: Iterator[Part], temperature: np.float32, audio: np.ndarray
    ) -> ClipCarry:
        state, code, last = whole_vectors(carry.state), carry.code, carry.sample
        scratch, logits = sampler.make_scratch(self._width), aligned_zeros(1, NUM_CODES)
        upcoming = next(parts, None)
        while part := upcoming:
            steps = part.frames * self._model.mel_spec.hop_length
            conditioning = np.asarray(part.conditioning)[0, : steps // self._repeat]
            noise, codes = np.asarray(part.noise)[0, :steps], np.empty(steps, np.uint8)
            upcoming = next(parts, None)
            sampler.sample(
                self._cell, scratch, state, code, conditioning, noise, temperature, codes, logits
            )
            sampler.de_emphasize(codes, last, audio)
            code, last, audio = int(codes[-1]), audio[steps - 1], audio[steps:]
        return ClipCarry(state, code, last)

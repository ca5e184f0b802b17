"""The losses on slices that training never sees."""

from collections.abc import Sequence

import jax
import numpy as np

from vocoder_tpu.base.arrays import Params
from vocoder_tpu.datasets.corpus import Corpus
from vocoder_tpu.datasets.slices import Slices
from vocoder_tpu.datasets.spans import Span
from vocoder_tpu.training import hosts
from vocoder_tpu.training.step import ShardedTask

BATCHES, BATCH_SIZE = 4, 8


class HeldOutSlices:
    """The same slices, with the same noise, whatever the run's batch size and devices."""

    def __init__(self, sharded: ShardedTask, corpus: Corpus, spans: Sequence[Span]) -> None:
        slices = Slices(corpus, spans, sharded.task.slice_shape, BATCH_SIZE, seed=0)
        numbers = range(BATCHES if hosts.is_primary() else 0)
        self._batches = [slices.batch(number, range(BATCH_SIZE)) for number in numbers]
        self._losses = sharded.held_out_losses

    def losses(self, folded: Params) -> dict[str, float]:
        """One device computes them, from NumPy parameters, and every host is told."""
        means = None
        if hosts.is_primary():
            params = jax.device_put(folded)
            losses = jax.device_get([self._losses(params, batch) for batch in self._batches])
            means = {name: float(np.mean([each[name] for each in losses])) for name in losses[0]}
        return hosts.gather(means)[0]

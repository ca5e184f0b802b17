"""Drawing slices from a large corpus so that a bucket can serve them in few requests.

The spans, laid end to end, are cut into stretches of about 24 s. Each row of the batch takes turns
between a few lanes. A lane draws 64 slices from one stretch, which is about as much audio as that
holds, and then moves to the next stretch of a shuffled order. So a host fetches only its own rows'
stretches, each in one request, and every stretch comes once in an epoch.
"""

import functools

import numpy as np

from vocoder_tpu.base.arrays import ceil_div

# These define the batches of format version 2, so they can never change.
STRETCH_FRAMES = 2048
DRAWS = 64  # From a stretch, on each visit.
LANES = 512  # At least: so batches mix this many stretches at any time.


class StretchOrder:
    def __init__(self, stretches: int, batch_size: int, seed: int) -> None:
        self._stretches, self._batch_size, self._seed = stretches, batch_size, seed
        self.lanes_a_row = ceil_div(LANES, batch_size)
        self._shuffled = functools.lru_cache(4)(self._shuffle)

    def at(self, step: int) -> np.ndarray:
        """The stretch of each row."""
        turn, lane_of_row = divmod(step, self.lanes_a_row)
        count = self.lanes_a_row * self._batch_size
        lanes = np.arange(self._batch_size) * self.lanes_a_row + lane_of_row
        # Lanes move on at different turns, which spreads each host's requests over time.
        visits = (turn + lanes % DRAWS) // DRAWS * count + lanes
        epochs, places = np.divmod(visits, self._stretches)
        for epoch in np.unique(epochs).tolist():
            places[epochs == epoch] = self._shuffled(epoch)[places[epochs == epoch]]
        return places

    def _shuffle(self, epoch: int) -> np.ndarray:
        seed = np.random.SeedSequence(self._seed, spawn_key=(epoch,))
        return np.random.default_rng(seed).permutation(self._stretches)

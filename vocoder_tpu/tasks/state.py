"""The training state, and which of its weights make the vocoder."""

from typing import Any

from vocoder_tpu.base.arrays import Params
from vocoder_tpu.layers.norms import fold_weight_norm

# Each entry is saved as an item of its own. "model" holds the parameters that are being trained,
# and "average", if there is one, their moving average.
State = dict[str, Any]
INFERENCE_ITEMS = ("model", "average")  # All that `inference_params` reads.


def inference_params(state: State) -> Params:
    """The weights that evaluation, `load` and every export use, with their norms folded."""
    return fold_weight_norm(state["average" if "average" in state else "model"])

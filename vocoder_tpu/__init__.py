"""Neural vocoders in Flax.

vocoder = vocoder_tpu.load("runs/hifigan-v1")
audio = vocoder(vocoder.mel(recording, sample_rate))
"""

from __future__ import annotations  # pod.sh imports this with Pythons as old as 3.8.

import os
from typing import TYPE_CHECKING

from vocoder_tpu.storage import caches as _caches  # noqa: F401  It digests the source as it is now.

if TYPE_CHECKING:
    from vocoder_tpu.inference.vocoder import Vocoder

# Otherwise these report usage to their makers.
os.environ.setdefault("GCSFS_NO_TELEMETRY", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def load(model: str | os.PathLike[str]) -> Vocoder:
    """Opens a model folder, or the latest checkpoint of a workdir."""
    # Imported here so that `--help` does not wait for JAX.
    from vocoder_tpu.convert.opening import open_model
    from vocoder_tpu.inference.forks import require_unforked
    from vocoder_tpu.inference.vocoder import Vocoder
    from vocoder_tpu.models.description import build_model

    require_unforked()
    description, state = open_model(model)
    return Vocoder(build_model(description), state["model"])

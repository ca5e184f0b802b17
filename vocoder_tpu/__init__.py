"""Neural vocoders in Flax.

vocoder = vocoder_tpu.load("runs/hifigan-v1")
audio = vocoder(vocoder.mel(recording, sample_rate))
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from vocoder_tpu.storage import caches as _caches  # noqa: F401  It digests the source as it is now.

if TYPE_CHECKING:
    from vocoder_tpu.cli.notebook import Config
    from vocoder_tpu.inference.vocoder import Vocoder

# Otherwise these report usage to their makers.
os.environ.setdefault("GCSFS_NO_TELEMETRY", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def load(model: str | os.PathLike[str]) -> Vocoder:
    """Opens a workdir, one of its checkpoints, a model folder, another trainer's file or hf://."""
    # Imported here so that `--help` does not wait for JAX.
    from vocoder_tpu.convert.opening import open_model
    from vocoder_tpu.inference.forks import require_unforked
    from vocoder_tpu.inference.vocoder import Vocoder
    from vocoder_tpu.models.description import build_model

    require_unforked()
    description, state = open_model(model)
    return Vocoder(build_model(description), state["model"])


def train(config: Config, workdir: str | os.PathLike[str], data: Any = None, **flags: Any) -> int:
    """Trains or resumes as the `train` command does, and returns the step that it reached.

    `config` is a ConfigDict, or what --config takes. The command's other flags are keywords, such
    as `valid` and `init_from`, with a list for one that is repeated. An interrupt saves, and then
    goes on to the application. Bad input raises a ValueError.
    """
    from vocoder_tpu.formats.stored_model import root_logger_untouched

    with root_logger_untouched():
        from vocoder_tpu.cli import notebook

        return notebook.train(config, workdir, {"data": data} | flags)

"""Rewriting a model as the same function in a form that other code has, or refusing to."""

import dataclasses

import numpy as np

from vocoder_tpu.audio.mel import MelSpec
from vocoder_tpu.base.arrays import Params
from vocoder_tpu.base.errors import Refusal
from vocoder_tpu.models.base import VocoderModel


def no_form(cause: str) -> Refusal:
    return Refusal(f"This model has no PyTorch form: {cause}. Use --format=onnx or savedmodel.")


def require_form(holds: object, cause: str) -> None:
    if not holds:
        raise no_form(cause)


def require_mel(ours: MelSpec, theirs: MelSpec) -> None:
    """`theirs` is the nearest definition that their front end computes."""
    for name, value in dataclasses.asdict(theirs).items():
        cause = f"mel.{name} is not {value}, which their front end always uses"
        require_form(getattr(ours, name) == value, cause)


def with_input_scale(layer: Params, model: VocoderModel) -> Params:
    """A convolution of the standardized mel, as one of the mel itself."""
    kernel = np.asarray(layer["kernel"], np.float64) / model.mel_std
    bias = np.asarray(layer["bias"]) - model.mel_mean * kernel.sum((0, 1))
    return {"kernel": kernel, "bias": bias}

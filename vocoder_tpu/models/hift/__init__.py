"""HiFT: the generator, its causal form, and its harmonic source."""

from vocoder_tpu.models.hift.causal import CausalHift
from vocoder_tpu.models.hift.model import Hift

__all__ = ["CausalHift", "Hift"]

"""HiFT: the generator, and its harmonic source."""

from vocoder_tpu.models.hift.model import Hift

__all__ = ["Hift"]

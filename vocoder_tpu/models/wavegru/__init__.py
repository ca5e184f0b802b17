"""WaveGRU: the network, its recurrence, and its sampler for a CPU."""

from vocoder_tpu.models.wavegru.model import WaveGru

__all__ = ["WaveGru"]

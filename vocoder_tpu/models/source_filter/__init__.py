"""A source-filter vocoder that starts from what signal processing knows, and learns the rest."""

from vocoder_tpu.models.source_filter.model import SourceFilter

__all__ = ["SourceFilter"]

"""What a run asks to train on."""

import dataclasses
from typing import Any

from vocoder_tpu.base.errors import require


@dataclasses.dataclass(frozen=True)
class DataRequest:
    data: str | tuple[str, ...]  # Folders, file lists or tfds:NAME; or one prepared corpus.
    mels: str | None = None  # A folder of mels, or "none". By default, any beside the audio.
    mel_layout: str | None = None
    mel_format: str | None = None
    valid: str | tuple[str, ...] = ()  # The user's own held-out set.
    skip_missing_mels: bool = False
    peak: float | None = None  # Each recording is scaled to it.
    version: int | None = None  # Of the format whose batches are wanted. By default, any.

    def __post_init__(self) -> None:
        require(
            self.train_sources and all(self.train_sources + self.valid_sources),
            "--data or --valid is empty. Give a folder of audio, a file list, or tfds:NAME.",
        )
        require_peak(self.peak)

    @property
    def train_sources(self) -> list[str]:
        return [self.data] if isinstance(self.data, str) else list(self.data)

    @property
    def valid_sources(self) -> list[str]:
        return [self.valid] if isinstance(self.valid, str) else list(self.valid)

    def continuing(self, identity: dict[str, Any] | None) -> "DataRequest":
        """For a run that has trained on the corpus with that `Corpus.identity`."""
        return dataclasses.replace(self, version=identity.get("format", 1)) if identity else self


def require_peak(peak: float | None) -> None:
    require(
        peak is None or 0 < peak <= 1,
        f"--peak is {peak}. Give a share of full scale, above 0 and up to 1, such as 0.95.",
    )

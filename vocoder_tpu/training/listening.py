"""Resynthesizing the held-out clips as users will, and scoring what comes out."""

import numpy as np

from vocoder_tpu.audio.mel import mel_l1
from vocoder_tpu.base.arrays import Params
from vocoder_tpu.datasets.batch import Batch
from vocoder_tpu.evaluation.dnsmos import quick_dnsmos
from vocoder_tpu.formats.scores import Scores
from vocoder_tpu.inference.vocoder import Vocoder
from vocoder_tpu.models.base import VocoderModel


class Listener:
    def __init__(self, model: VocoderModel, clips: list[Batch]) -> None:
        self._model, self.clips = model.clone(dtype=np.float32), clips
        self.spec = model.mel_spec.full_band()

    def resynthesize(self, folded: Params) -> list[np.ndarray]:
        mels = (clip.mel for clip in self.clips)
        return list(Vocoder(self._model, folded).many(mels, mel_format="own"))

    def score(self, outputs: list[np.ndarray]) -> Scores:
        rows = [self._score_clip(clip.audio, audio) for clip, audio in zip(self.clips, outputs)]
        samples = sum(len(clip.audio) for clip in self.clips)
        means = dict(zip(("dnsmos", "mel_l1"), np.mean(rows, axis=0).tolist()))
        return Scores(f"{len(self.clips)} clips, {samples} samples", means)

    def _score_clip(self, recording: np.ndarray, audio: np.ndarray) -> tuple[float, float]:
        if not np.isfinite(audio).all():
            return np.nan, np.nan
        opinion = quick_dnsmos(audio, self.spec.sample_rate)
        return opinion, float(mel_l1(audio, recording, self.spec))

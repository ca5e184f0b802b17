"""Finding which definition made some mels, by making their audio's mels in every known way."""

import numpy as np

from vocoder_tpu.audio import mel_formats
from vocoder_tpu.audio.given_mels import GivenMels
from vocoder_tpu.audio.mel import MelSpec, log_mel_of_range
from vocoder_tpu.audio.samples import UnusableAudio
from vocoder_tpu.base.errors import Refusal
from vocoder_tpu.datasets.folder import FoundFile
from vocoder_tpu.datasets.mel_comparison import COMPARED_FRAMES
from vocoder_tpu.datasets.waveform import read_waveform

MAX_ERROR = 0.5  # As a share of a mel's own spread. An acoustic model's is about 0.3.


def advice_on_kind(pairs: list[tuple[FoundFile, np.ndarray]], given: GivenMels) -> str:
    """Sentences for a refusal. Empty unless another definition explains the mels."""
    model, standardized = given.spec, mel_formats.STANDARDIZED
    names = [mel_formats.OWN, *mel_formats.VARIATIONS, *mel_formats.DEFINITIONS]
    specs = {name: mel_formats.named_format(name, model) for name in names}
    errors = {name: error_of(pairs, spec) for name, spec in specs.items()}
    # This has a mean and a scale to fit for each band, so it must do better to win.
    errors[standardized] = error_of(pairs, model, standardize=True) + 0.02
    best = min(errors, key=errors.__getitem__)
    if not errors[best] < MAX_ERROR or specs.get(best) == given.source:
        return ""
    if best == standardized:
        return f" Their audio shows that they are standardized. {mel_formats.UNDO_STANDARDIZING}"
    try:
        mel_formats.convertible_format(best, model)
    except Refusal as refusal:
        return f" Their audio shows that they are {best} mels. {refusal}"
    return f" Their audio shows that they are {best} mels: pass --mel_format={best}."


def error_of(
    pairs: list[tuple[FoundFile, np.ndarray]], spec: MelSpec, standardize: bool = False
) -> float:
    """How far the mels are from those that `spec` makes of their audio, whatever its level."""
    errors = []
    for recording, whole in pairs:
        try:
            audio = read_waveform(recording, spec)
        except UnusableAudio:
            continue
        own_frames = spec.num_frames(len(audio))
        if whole.shape[1] != spec.bands or abs(len(whole) - own_frames) > 1:
            return np.inf
        frames = min(len(whole), own_frames, COMPARED_FRAMES)
        mel, own = np.asarray(whole[:frames], np.float32), log_mel_of_range(audio, spec, 0, frames)
        if frames < 2 or not mel.std() > 0:
            continue
        if standardize:
            own = (own - own.mean(axis=0)) / own.std(axis=0).clip(1e-3)
        # A change of level counts for a little, to tell apart definitions that differ in no more.
        errors.append(((mel - own).std() + 0.05 * abs((mel - own).mean())) / mel.std())
    return float(np.median(errors)) if errors else np.inf

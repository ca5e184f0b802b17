"""An acoustic model's mels, paired with their recordings and checked to line up with them."""

import dataclasses
import itertools

import numpy as np

from vocoder_tpu.audio.given_mels import GivenMels
from vocoder_tpu.audio.mel import MelSpec
from vocoder_tpu.audio.mel_files import is_mapped, open_mel, square_layout
from vocoder_tpu.audio.samples import UnusableAudio
from vocoder_tpu.base.errors import Refusal, name_some, require
from vocoder_tpu.base.parallel import map_ahead
from vocoder_tpu.datasets.finding_mels import sample_of
from vocoder_tpu.datasets.folder import FoundFile
from vocoder_tpu.datasets.mel_comparison import (
    COMPARED_FRAMES,
    band_shift,
    distances_by_lag,
    level_gap,
    log_magnitudes,
    log_spread,
)
from vocoder_tpu.datasets.paired_kind import advice_on_kind
from vocoder_tpu.datasets.waveform import read_waveform

MIN_CORRELATION = 0.5
CLEARLY_BETTER = 0.85  # As a ratio of two lags' distances.
MAX_LOG_SPREAD = 0.35  # Room for blur.
# In nepers: 0.5 dB is an acoustic model's own error, and 26 dB is more than normalizing explains.
LEAST_GAIN, MAX_GAIN = 0.06, 3.0
OTHER_LENGTH = "are not as long as their audio"
OTHER_KIND = "are of another kind than their audio's"
MISALIGNED = "do not line up with their audio"


@dataclasses.dataclass(frozen=True)
class Fit:
    """How one mel compares with its recording."""

    frames: int = 0
    gain: float = 0.0  # In nepers, to bring the mel to the recording's level.
    fault: str = ""
    detail: str = ""
    # The mel as it was read, unless it is mapped: that is cheap to open again, and holds a file.
    loaded: np.ndarray | None = None


def length_misfit(extra: int) -> Fit | None:
    """One frame more or fewer than the audio has is only a matter of padding."""
    return Fit(fault=OTHER_LENGTH, detail=f" ({extra:+} frames)") if abs(extra) > 1 else None


def refuse_misfits(misfits: dict[str, Fit], spec: MelSpec) -> None:
    for fault in (OTHER_LENGTH, OTHER_KIND, MISALIGNED):
        names = [name + fit.detail for name, fit in misfits.items() if fit.fault == fault]
        require(
            not names,
            f"These mels {fault}: {name_some(names)}. Make them with teacher forcing, from the "
            f"same audio, as {spec}.",
        )


@dataclasses.dataclass(frozen=True)
class PairedMels:
    files: dict[str, FoundFile]  # By the name of the recording.
    given: GivenMels
    layout_if_square: str | None
    lag: int = 0  # How many half frames earlier their frames are centred than the model's.

    @property
    def delay(self) -> int:
        """Samples by which audio must be delayed to line up."""
        return self.lag * (self.given.spec.hop_length // 2)

    def open(self, name: str) -> np.ndarray:
        return open_mel(self.files[name].path, self.given.source.bands, self.layout_if_square)

    def read(self, name: str, start: int, stop: int, gain: float) -> np.ndarray:
        return self.convert(self.open(name)[start:stop], gain)

    def convert(self, frames: np.ndarray, gain: float = 0.0) -> np.ndarray:
        """To the model's definition, and louder by `gain` nepers."""
        spec, mel = self.given.spec, self.given.convert(frames)
        if gain:
            louder = spec.from_log_magnitude(spec.to_log_magnitude(mel.astype(np.float32)) + gain)
            mel = np.where(mel > spec.band_floors + 1e-2, louder, mel)  # Silence stays silent.
        return np.maximum(mel, spec.band_floors, dtype=np.float32)

    def open_checked(self, name: str) -> np.ndarray:
        mel = self.open(name)
        self.given.check_range(mel, str(self.files[name].path))
        return mel

    def fit(self, name: str, audio: np.ndarray) -> Fit:
        spec, whole = self.given.spec, self.open_checked(name)
        if misfit := length_misfit(len(whole) - spec.num_frames(len(audio))):
            return misfit
        mel = self.convert(whole[:COMPARED_FRAMES])
        given, own = log_magnitudes(mel, audio, spec, self.delay)
        gain = level_gap(given, own, spec)
        if distances := distances_by_lag(mel, audio, spec):
            far = min(value for lag, value in distances.items() if abs(lag - self.lag) > 1)
            if not distances[self.lag] < min(1 - MIN_CORRELATION, far / CLEARLY_BETTER):
                return Fit(fault=MISALIGNED)
            # With more room than the corpus as a whole gets, since one clip says less.
            if abs(gain) > MAX_GAIN or abs(log_spread(given, own)) > 1.7 * MAX_LOG_SPREAD:
                return Fit(fault=OTHER_KIND)
        loaded = None if is_mapped(self.files[name].path) else whole
        return Fit(len(whole), gain if abs(gain) > LEAST_GAIN else 0.0, loaded=loaded)


def require_every_mel(
    recordings: list[FoundFile], files: dict[str, FoundFile], spec: MelSpec
) -> None:
    def is_usable(recording: FoundFile) -> bool:
        try:
            read_waveform(recording, spec)
        except UnusableAudio:
            return False  # It will be skipped and named.
        return True

    unpaired = (r.name for r in recordings if r.name not in files and is_usable(r))
    missing = list(itertools.islice(unpaired, 10))
    require(
        not missing,
        f"Some recordings have a mel, but these do not: {name_some(missing)}. Add theirs, or pass "
        "--missing_mels=skip to train on the rest, or --mels=none to make all mels from the audio.",
    )


def pair_mels(
    recordings: list[FoundFile],
    files: dict[str, FoundFile],
    spec: MelSpec,
    layout: str | None,
    mel_format: str | None,
    peak: float | None = None,
) -> PairedMels:
    """Checks the kind of a sample of the mels, and finds from it how the acoustic model padded."""
    given = GivenMels(spec, mel_format)
    try:
        layout = square_layout([file.path for file in files.values()], given.source.bands, layout)
    except Refusal as refusal:
        raise Refusal(f"{refusal} If these files are not mels, pass --mels=none.") from None
    paired = PairedMels(files, given, layout)
    sample = sample_of([recording for recording in recordings if recording.name in files])
    try:
        return dataclasses.replace(paired, lag=find_lag(paired, sample, peak))
    except Refusal as refusal:
        pairs = [(recording, paired.open(recording.name)) for recording in sample[:4]]
        raise Refusal(f"{refusal}{advice_on_kind(pairs, given)}") from None


def find_lag(paired: PairedMels, sample: list[FoundFile], peak: float | None) -> int:
    """Refuses mels that are, as a whole, of another length or kind."""
    spec = paired.given.spec

    def probe(recording: FoundFile) -> tuple[str, int, dict[int, float], list[float]] | None:
        try:
            audio = read_waveform(recording, spec, peak)
        except UnusableAudio:
            return None
        whole = paired.open_checked(recording.name)
        extra = len(whole) - spec.num_frames(len(audio))
        mel = paired.convert(whole[:COMPARED_FRAMES])
        if not (distances := distances_by_lag(mel, audio, spec)):
            return recording.name, extra, {}, []
        given, own = log_magnitudes(mel, audio, spec)
        gaps = [level_gap(given, own, spec), log_spread(given, own), band_shift(given, own)]
        return recording.name, extra, distances, gaps

    probed = [found for found in map_ahead(probe, sample) if found]
    if not probed:
        return 0
    names, extras, scores, gaps = zip(*probed)
    misfits = zip(names, map(length_misfit, extras))
    refuse_misfits({name: misfit for name, misfit in misfits if misfit}, spec)
    gain, spread, shift = np.median([*filter(None, gaps)] or [np.zeros(3)], axis=0)
    require(
        abs(gain) < MAX_GAIN and abs(spread) < MAX_LOG_SPREAD and shift <= 1,
        f"These mels are of another kind than the audio's own: {-gain:+.1f} higher, "
        f"{np.exp(spread):.2f} times as spread, and {shift:g} bands off. This model takes {spec}.",
    )
    # One frame more is what centred padding gives, and centring is half a frame of lag.
    lag = int(np.median(extras))
    lag = min(lag, 0) if spec.centered else max(lag, 0)
    if scored := [*filter(None, scores)]:
        totals = {each: sum(found[each] for found in scored) for each in scored[0]}
        best = min(totals, key=totals.__getitem__)
        # Each clip is later held to the lag, so one that is further off is refused there.
        lag = best if abs(best) <= 1 and totals[best] < CLEARLY_BETTER * totals[lag] else lag
    return lag

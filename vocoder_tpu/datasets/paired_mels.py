"""An acoustic model's mels, paired with their recordings and checked to line up with them."""

import dataclasses
import itertools

import numpy as np

from vocoder_tpu.audio.given_mels import GivenMels
from vocoder_tpu.audio.mel import MelSpec, log_mel
from vocoder_tpu.audio.mel_files import open_mel, square_layout
from vocoder_tpu.audio.samples import UnusableAudio
from vocoder_tpu.audio.slicing import padded_slice
from vocoder_tpu.base.errors import Refusal, name_some, require
from vocoder_tpu.base.parallel import map_ahead
from vocoder_tpu.datasets.finding_mels import sample_of
from vocoder_tpu.datasets.folder import FoundFile
from vocoder_tpu.datasets.paired_kind import COMPARED_FRAMES, advice_on_kind, read_start

MAX_LAG = 8  # In half frames. At more than this, the mels no longer look alike at all.
MIN_LIKENESS = 0.5
CLEARLY_BETTER = 0.85  # As a ratio of unlikeness.
MAX_LOG_SPREAD = 0.35  # Room for blur.
# In nepers: 0.5 dB is an acoustic model's own error, and 26 dB is more than normalizing explains.
LEAST_GAIN, MAX_GAIN = 0.06, 3.0
OTHER_LENGTH, OTHER_KIND = (
    "are not as long as their audio",
    "are of another kind than their audio's",
)
MISALIGNED = "do not line up with their audio"


@dataclasses.dataclass(frozen=True)
class Fit:
    """How one mel compares with its recording."""

    frames: int = 0
    gain: float = 0.0  # In nepers, to bring the mel to the recording's level.
    fault: str = ""
    detail: str = ""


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

    def read(self, name: str, start: int, stop: int, gain: float = 0.0) -> np.ndarray:
        """Those frames, in the model's definition."""
        spec, mel = self.given.spec, self.given.convert(self.open(name)[start:stop])
        if gain:
            louder = spec.from_log_magnitude(spec.to_log_magnitude(mel.astype(np.float32)) + gain)
            mel = np.where(mel > spec.band_floors + 1e-2, louder, mel)  # Silence stays silent.
        return np.maximum(mel, spec.band_floors, dtype=np.float32)

    def checked_length(self, name: str) -> int:
        mel = self.open(name)
        self.given.check_range(mel, str(self.files[name].path))
        return len(mel)

    def fit(self, name: str, audio: np.ndarray) -> Fit:
        spec, frames = self.given.spec, self.checked_length(name)
        extra = frames - spec.num_frames(len(audio))
        if abs(extra) > 1:
            return Fit(frames, fault=OTHER_LENGTH, detail=f" ({extra:+} frames)")
        mel = self.read(name, 0, COMPARED_FRAMES)
        given, own = log_magnitudes(mel, audio, spec, self.delay)
        gain = level_gap(given, own, spec)
        if unlikeness := unlikeness_by_lag(mel, audio, spec):
            far = min(value for lag, value in unlikeness.items() if abs(lag - self.lag) > 1)
            if not unlikeness[self.lag] < min(1 - MIN_LIKENESS, far / CLEARLY_BETTER):
                return Fit(frames, fault=MISALIGNED)
            # With more room than the corpus as a whole gets, since one clip says less.
            if abs(gain) > MAX_GAIN or abs(log_spread(given, own)) > 1.7 * MAX_LOG_SPREAD:
                return Fit(frames, fault=OTHER_KIND)
        return Fit(frames, gain if abs(gain) > LEAST_GAIN else 0.0)


def unlikeness_by_lag(mel: np.ndarray, audio: np.ndarray, spec: MelSpec) -> dict[int, float]:
    """1 - the correlation with the audio's own mel. Empty if that changes too little to tell."""
    frames, half_hop = min(len(mel), COMPARED_FRAMES), spec.hop_length // 2
    if frames < 2 * MAX_LAG:
        return {}
    fine_spec = dataclasses.replace(spec, hop_length=half_hop)
    # Frame `2 * i + MAX_LAG` of `fine` is then centred where the model's frame `i` is.
    start = -MAX_LAG * half_hop + (0 if spec.centered else half_hop // 2)
    fine = log_mel(padded_slice(audio, start, (frames + MAX_LAG + 1) * spec.hop_length), fine_spec)
    # An odd hop is a little more than two halves.
    places = np.round(np.arange(frames) * spec.hop_length / half_hop).astype(int)[2:-2] + MAX_LAG
    given, fine = spec.to_log_magnitude(mel[2 : frames - 2]), spec.to_log_magnitude(fine)
    if fine[places].mean(axis=1).std() < 0.3:
        return {}

    def unit(values: np.ndarray) -> np.ndarray:
        changes = values - values.mean(axis=0)
        return changes / (np.linalg.norm(changes) + 1e-9)

    lags, given = range(-MAX_LAG, MAX_LAG + 1), unit(given)
    return {lag: 1 - float(np.vdot(given, unit(fine[places - lag]))) for lag in lags}


def log_magnitudes(
    mel: np.ndarray, audio: np.ndarray, spec: MelSpec, delay: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Those of a given mel, and those of the same frames of the audio's own."""
    own = log_mel(padded_slice(audio, -delay, len(mel) * spec.hop_length), spec)[: len(mel)]
    return spec.to_log_magnitude(mel), spec.to_log_magnitude(own)


def level_gap(given: np.ndarray, own: np.ndarray, spec: MelSpec) -> float:
    """How much louder the audio is, away from the floor and from the frames that blur it."""
    audible = np.minimum(given, own) > spec.to_log_magnitude(spec.band_floors) + 0.5
    inner = audible & np.roll(audible, 2, axis=0) & np.roll(audible, -2, axis=0)
    return float((own - given)[inner].mean()) if inner.any() else 0.0


def log_spread(given: np.ndarray, own: np.ndarray) -> float:
    return float(np.log(given.std() / own.std() + 1e-9))


def band_shift(given: np.ndarray, own: np.ndarray) -> float:
    """How many bands away a band's best match lies."""
    # Less their loudness, so that the best match is the band at the same frequency.
    shapes, bands = [x - x.mean(axis=1, keepdims=True) for x in (given, own)], own.shape[1]
    likeness = np.nan_to_num(np.corrcoef(np.hstack(shapes), rowvar=False)[:bands, bands:])
    return float(np.median(np.abs(likeness.argmax(axis=1) - np.arange(bands))))


def require_every_mel(
    recordings: list[FoundFile], files: dict[str, FoundFile], spec: MelSpec
) -> None:
    def is_usable(recording: FoundFile) -> bool:
        try:
            return read_start(recording, spec)[1] >= spec.hop_length
        except UnusableAudio:
            return False  # It will be skipped and named.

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
        return dataclasses.replace(paired, lag=find_lag(paired, sample))
    except Refusal as refusal:
        pairs = [(recording, paired.open(recording.name)) for recording in sample[:4]]
        raise Refusal(f"{refusal}{advice_on_kind(pairs, given)}") from None


def find_lag(paired: PairedMels, sample: list[FoundFile]) -> int:
    """Refuses mels that are, as a whole, of another length or kind."""
    spec = paired.given.spec

    def probe(recording: FoundFile) -> tuple[str, int, dict[int, float], list[float]] | None:
        try:
            audio, samples = read_start(recording, spec)
        except UnusableAudio:
            return None
        extra = paired.checked_length(recording.name) - spec.num_frames(samples)
        mel = paired.read(recording.name, 0, COMPARED_FRAMES)
        if not (unlikeness := unlikeness_by_lag(mel, audio, spec)):
            return recording.name, extra, {}, []
        given, own = log_magnitudes(mel, audio, spec)
        gaps = [level_gap(given, own, spec), log_spread(given, own), band_shift(given, own)]
        return recording.name, extra, unlikeness, gaps

    probed = [found for found in map_ahead(probe, sample) if found]
    if not probed:
        return 0
    names, extras, scores, gaps = zip(*probed)
    wrong = {name: extra for name, extra in zip(names, extras) if abs(extra) > 1}
    refuse_misfits(
        {name: Fit(fault=OTHER_LENGTH, detail=f" ({n:+} frames)") for name, n in wrong.items()},
        spec,
    )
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

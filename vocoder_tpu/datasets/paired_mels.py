"""An acoustic model's mels, paired with their recordings and checked to line up with them."""

import dataclasses
from pathlib import PurePosixPath

import numpy as np

from vocoder_tpu.audio import given_mels
from vocoder_tpu.audio.files import UnusableAudio, open_audio
from vocoder_tpu.audio.mel import MelSpec, log_mel
from vocoder_tpu.audio.slicing import padded_slice
from vocoder_tpu.base.errors import Refusal, name_some, require
from vocoder_tpu.base.parallel import map_ahead
from vocoder_tpu.datasets.folder import FoundFile

COMPARED_FRAMES = 1000
PROBED_CLIPS = 32
MAX_LAG = 8  # In half frames. At more than this, the mels no longer look alike at all.
MIN_LIKENESS = 0.5
MAX_OFFSET, MAX_LOG_SPREAD = 1.0, 0.35  # Room for a change of level, and for blur.
CLEARLY_BETTER = 0.85  # As a ratio of unlikeness.


def find_mels(recordings: list[FoundFile], mels: list[FoundFile]) -> dict[str, FoundFile]:
    """For each recording, the STEM.npy at its own place, or else the only one of that name."""
    by_name = {file.name: file for file in mels}
    by_stem: dict[str, list[FoundFile]] = {}
    for file in by_name.values():
        by_stem.setdefault(file.path.stem, []).append(file)
    pairs = {}
    for recording in recordings:
        in_place = by_name.get(str(PurePosixPath(recording.name).with_suffix(".npy")))
        candidates = [in_place] if in_place else by_stem.get(recording.path.stem, [])
        if len(candidates) == 1:
            pairs[recording.name] = candidates[0]
    return pairs


@dataclasses.dataclass(frozen=True)
class PairedMels:
    files: dict[str, FoundFile]  # By the name of the recording.
    spec: MelSpec
    layout_if_square: str | None
    lag: int = 0  # How many half frames earlier their frames are centred than the model's.

    @property
    def delay(self) -> int:
        """Samples by which audio must be delayed to line up."""
        return self.lag * (self.spec.hop_length // 2)

    def read(self, name: str) -> np.ndarray:
        return given_mels.open_mel(self.files[name].path, self.spec, self.layout_if_square)

    def matches(self, name: str, audio: np.ndarray) -> bool:
        """Whether the mel is of this audio, with no other lag clearly better than the corpus's."""
        unlikeness = unlikeness_by_lag(self.read(name), audio, self.spec)
        if not unlikeness:
            return True
        far = min(value for lag, value in unlikeness.items() if abs(lag - self.lag) > 1)
        return unlikeness[self.lag] < min(1 - MIN_LIKENESS, far / CLEARLY_BETTER)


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
    given = np.asarray(mel[2 : frames - 2], np.float32)
    if fine[places].mean(axis=1).std() < 0.3:
        return {}

    def unit(values: np.ndarray) -> np.ndarray:
        changes = values - values.mean(axis=0)
        return changes / (np.linalg.norm(changes) + 1e-9)

    lags, given = range(-MAX_LAG, MAX_LAG + 1), unit(given)
    return {lag: 1 - float(np.vdot(given, unit(fine[places - lag]))) for lag in lags}


def mismatch(mel: np.ndarray, audio: np.ndarray, spec: MelSpec) -> np.ndarray:
    """Against the audio's own mel: the offset, the log ratio of spreads, and the shift in bands."""
    own = log_mel(audio, spec)[: min(len(mel), COMPARED_FRAMES)]
    given = np.asarray(mel[: len(own)], np.float32)
    # Less their loudness, so that a band's best match is the one at its own frequency.
    shapes = [x - x.mean(axis=1, keepdims=True) for x in (given, own)]
    likeness = np.nan_to_num(
        np.corrcoef(np.hstack(shapes), rowvar=False)[: spec.bands, spec.bands :]
    )
    shift = np.median(np.abs(likeness.argmax(axis=1) - np.arange(spec.bands)))
    return np.array([given.mean() - own.mean(), np.log(given.std() / own.std() + 1e-9), shift])


def pair_mels(
    recordings: list[FoundFile], files: dict[str, FoundFile], spec: MelSpec, layout: str | None
) -> PairedMels:
    """Checks every mel's length, and finds from a sample how the acoustic model padded."""
    try:
        layout = given_mels.square_layout([f.path for f in files.values()], spec.bands, layout)
    except Refusal as refusal:
        raise Refusal(f"{refusal} If these files are not mels, pass --mels=none.") from None
    paired = PairedMels(files, spec, layout)

    def own_frames(recording: FoundFile) -> int:
        try:
            with open_audio(recording.path) as sound:
                return spec.num_frames(round(sound.frames * spec.sample_rate / sound.samplerate))
        except UnusableAudio:
            return 0  # It will be skipped and named.

    usable = {r: n for r, n in zip(recordings, map_ahead(own_frames, recordings)) if n}
    missing = [recording.name for recording in usable if recording.name not in files]
    require(
        not missing,
        f"Some recordings have a mel in STEM.npy, but these do not: {name_some(missing)}. Add "
        "theirs, or pass --mels=none to train on mels made from the audio.",
    )

    def extra_frames(recording: FoundFile) -> tuple[str, int]:
        name = recording.name
        mel = given_mels.check_mel(paired.read(name), spec, str(files[name].path))
        return name, len(mel) - usable[recording]

    extra = dict(map_ahead(extra_frames, usable))
    wrong = [f"{name} ({count:+} frames)" for name, count in extra.items() if abs(count) > 1]
    require(
        not wrong,
        f"These mels are not as long as their audio: {name_some(wrong)}. Make them with teacher "
        f"forcing, from the same audio, as {spec}.",
    )

    def probe(recording: FoundFile) -> tuple[dict[int, float], np.ndarray] | None:
        try:
            mel, audio = paired.read(recording.name), read_start(recording, spec)
        except UnusableAudio:
            return None
        unlikeness = unlikeness_by_lag(mel, audio, spec)
        return (unlikeness, mismatch(mel, audio, spec)) if unlikeness else None

    sample = list(usable)[:: len(usable) // PROBED_CLIPS + 1]
    probed = [found for found in map_ahead(probe, sample) if found]
    scores = [unlikeness for unlikeness, _ in probed]
    offset, spread, shift = np.median([found for _, found in probed] or [np.zeros(3)], axis=0)
    require(
        abs(offset) < MAX_OFFSET and abs(spread) < MAX_LOG_SPREAD and shift <= 1,
        f"These mels are of another kind than the audio's own: {offset:+.1f} higher, "
        f"{np.exp(spread):.2f} times as spread, and {shift:g} bands off. This model takes {spec}.",
    )
    # One frame more is what centred padding gives, and centring is half a frame of lag.
    lag = int(np.median([*extra.values()] or [0]))
    lag = min(lag, 0) if spec.centered else max(lag, 0)
    if scores:
        totals = {each: sum(found[each] for found in scores) for each in scores[0]}
        best = min(totals, key=totals.__getitem__)
        # Each clip is later held to the lag, so one that is further off is refused there.
        lag = best if abs(best) <= 1 and totals[best] < CLEARLY_BETTER * totals[lag] else lag
    return dataclasses.replace(paired, lag=lag)


def read_start(recording: FoundFile, spec: MelSpec) -> np.ndarray:
    blocks, wanted = [], (COMPARED_FRAMES + MAX_LAG) * spec.hop_length
    for block in recording.decode(spec.sample_rate):
        blocks.append(block)
        if sum(map(len, blocks)) >= wanted:
            break
    return np.concatenate(blocks)

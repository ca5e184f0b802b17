"""Opening every --data and --valid, so that each recording is on one side, once."""

import dataclasses

from vocoder_tpu.audio.mel import MelSpec
from vocoder_tpu.audio.mel_formats import convertible_format
from vocoder_tpu.base.errors import name_some, require, tell
from vocoder_tpu.datasets.file_list import open_files, real_path
from vocoder_tpu.datasets.finding_mels import NO_MELS, find_mels
from vocoder_tpu.datasets.folder import VERSION_1_SUFFIXES, AudioFiles, FoundFile, suffix_of
from vocoder_tpu.datasets.paired_mels import PairedMels, pair_mels, require_every_mel
from vocoder_tpu.datasets.places import data_folders
from vocoder_tpu.datasets.request import DataRequest
from vocoder_tpu.datasets.source import TFDS_PREFIX, Source
from vocoder_tpu.datasets.tfds_speech import TfdsSpeech


@dataclasses.dataclass(frozen=True)
class Input:
    source: Source
    prefix: str  # Of its recordings' names, to tell them from another source's.
    is_valid: bool
    mel_files: dict[str, FoundFile]

    def paired_mels(self, request: DataRequest, spec: MelSpec) -> PairedMels | None:
        if not (self.mel_files and isinstance(self.source, AudioFiles)):
            return None
        recordings = self.source.files
        if not request.skip_missing_mels:
            require_every_mel(recordings, self.mel_files, spec)
        return pair_mels(
            recordings, self.mel_files, spec, request.mel_layout, request.mel_format, request.peak
        )


def open_inputs(request: DataRequest, spec: MelSpec) -> list[Input]:
    """Those to train on come first."""
    valid = [open_source(data, request) for data in dict.fromkeys(request.valid_sources)]
    train = [open_source(data, request) for data in dict.fromkeys(request.train_sources)]
    if len(train + valid) > 1:
        leave_out_repeats(valid + train)
    train, valid = ([each for each in side if not is_empty(each)] for side in (train, valid))
    require(train, "Every recording of --data is in --valid too. Leave some to train on.")
    inputs = [
        Input(
            source,
            f"{flag}{number}/" if len(train + valid) > 1 else "",
            flag == "valid",
            mels_of(source, request, spec),
        )
        for flag, sources in (("data", train), ("valid", valid))
        for number, source in enumerate(sources, 1)
    ]
    without = [each.source.label for each in inputs if not each.mel_files]
    require(
        len(without) in (0, len(inputs)),
        f"Some of the data has mels, but {name_some(without)} has none. Give all the mels as "
        f"--mels=DIR, or pass --mels={NO_MELS} to train on mels made from the audio.",
    )
    require(
        not (without and request.mel_format),
        f"--mel_format is given, but no mels were found for {name_some(without)}. Give them as "
        "--mels.",
    )
    return inputs


def open_source(data: str, request: DataRequest) -> Source:
    if not data.startswith(TFDS_PREFIX):
        files = open_files(data)
        return as_version_1_saw(files) if request.version == 1 else files
    require(request.mels in (None, NO_MELS), "--mels needs --data to be a folder or a file list.")
    return TfdsSpeech(data, *data_folders(), as_version_1=request.version == 1)


def as_version_1_saw(source: AudioFiles) -> AudioFiles:
    """Without the kinds of file that it ignored, so that its runs keep their corpus."""
    if later := [f.name for f in source.files if suffix_of(f.name) not in VERSION_1_SUFFIXES]:
        tell(f"This run began without {name_some(later, 3)}, and keeps the batches that it had.")
        source.files = [f for f in source.files if suffix_of(f.name) in VERSION_1_SUFFIXES]
    return source


def mels_of(source: Source, request: DataRequest, spec: MelSpec) -> dict[str, FoundFile]:
    if not isinstance(source, AudioFiles):
        return {}
    return find_mels(source, request.mels, convertible_format(request.mel_format, spec))


def is_empty(source: Source) -> bool:
    return isinstance(source, AudioFiles) and not source.files


def leave_out_repeats(sources: list[Source]) -> None:
    """A file stays with the first source that has it."""
    seen: set[str] = set()
    for source in sources:
        if isinstance(source, AudioFiles):
            paths = [real_path(str(file.path)) for file in source.files]
            source.files = [file for file, path in zip(source.files, paths) if path not in seen]
            if repeats := len(paths) - len(source.files):
                tell(f"{repeats} recordings of {source.label} are in --valid or an earlier --data.")
            seen.update(paths)

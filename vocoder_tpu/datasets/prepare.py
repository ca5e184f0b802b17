"""Finding the prepared form of a corpus, or making it."""

import dataclasses
import hashlib
import json
import os
import re
import shutil
import tempfile
from pathlib import Path

import threadpoolctl
from etils import epath

from vocoder_tpu.audio.mel import MelSpec
from vocoder_tpu.base.errors import name_some, require, tell
from vocoder_tpu.datasets import store, tfds_speech
from vocoder_tpu.datasets.analysis import Analysis
from vocoder_tpu.datasets.folder import AudioFolder, FoundFile, find_files
from vocoder_tpu.datasets.paired_mels import find_mels, pair_mels
from vocoder_tpu.datasets.source import TFDS_PREFIX, Source
from vocoder_tpu.storage.caches import cache_folder
from vocoder_tpu.storage.files import absolute, is_remote, write_whole
from vocoder_tpu.storage.locks import exclusively

NO_MELS = "none"
VERSION_1_MEL_FIELDS = 8


@dataclasses.dataclass(frozen=True)
class DataRequest:
    data: str  # A folder of audio, or tfds:NAME.
    mels: str | None = None  # A folder of STEM.npy, or "none". By default, any beside the audio.
    mel_layout: str | None = None


def prepare(request: DataRequest, spec: MelSpec, f0: bool) -> store.Corpus:
    """Returns the corpus, ready on a local disk.

    A dataset's name is a hash of all that it was made from, so a stale one is never found. If
    TFDS_DATA_DIR is a bucket, it holds a copy that saves other hosts and later runs the work.
    """
    data_dir, local_dir = data_folders()
    source: Source
    if request.data.startswith(TFDS_PREFIX):
        require(request.mels in (None, NO_MELS), "--mels needs --data to be a folder of audio.")
        source, mel_files = tfds_speech.TfdsSpeech(request.data, data_dir, local_dir), {}
    else:
        source = AudioFolder(request.data)
        mel_files = given_mel_files(source, request)
    mel_stamps = [(name, str(file.path), file.stamp) for name, file in mel_files.items()]
    made_from = [source.label, source.stamp(), mel_stamps, request.mel_layout, mel_key(spec), f0]
    stem = re.sub("[^a-z0-9]+", "_", source.label.rpartition("/")[2].lower())[:32].strip("_")
    place = Path("_".join(filter(None, ["vocoder", stem, digest(made_from)])), store.TFDS_VERSION)
    folder = local_dir / place

    # One lock for each source, since different settings would share a download.
    lock = local_dir / f".vocoder_{digest(source.label)}.lock"
    if not (folder / store.INDEX_FILE).exists():
        with exclusively(lock, lambda: tell(f"Waiting for another job to prepare {source.label}.")):
            if (folder / store.INDEX_FILE).exists():
                pass
            elif (data_dir / place / store.INDEX_FILE).exists():
                copy_dataset(data_dir / place, epath.Path(empty_folder(folder)))
            else:
                build(source, mel_files, request, spec, f0, empty_folder(folder))
    if not (data_dir / place / store.INDEX_FILE).exists():
        copy_dataset(epath.Path(folder), data_dir / place)
    corpus = store.Corpus(folder, spec)
    summarize(source.label, corpus)
    return corpus


def data_folders() -> tuple[epath.Path, Path]:
    """TFDS_DATA_DIR, and where to work: there too, unless it is a bucket."""
    data_dir = absolute(os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets")
    return data_dir, cache_folder("datasets") if is_remote(data_dir) else Path(data_dir)


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def mel_key(spec: MelSpec) -> str:
    """Fields added since version 1 count only when set, so that earlier corpora are still found."""
    fields = [
        f"{field.name}={getattr(spec, field.name)!r}"
        for number, field in enumerate(dataclasses.fields(spec))
        if number < VERSION_1_MEL_FIELDS or getattr(spec, field.name) != field.default
    ]
    return f"MelSpec({', '.join(fields)})"


def corpus_identity(corpus: store.Corpus) -> dict[str, object]:
    """The same for the same recordings, wherever they are kept."""
    index = corpus.index
    return {"recordings": len(index.names), "content": digest([index.names, index.digests])}


def given_mel_files(source: AudioFolder, request: DataRequest) -> dict[str, FoundFile]:
    if request.mels == NO_MELS:
        return {}
    found = find_files(request.mels, {".npy"}) if request.mels else source.mel_files
    files = find_mels(source.files, found)
    require(files or not request.mels, f"{request.mels} has no STEM.npy for any recording.")
    if files:
        tell(f"Using the mels in {request.mels or request.data}, not those of the audio.")
    return files


def empty_folder(folder: Path) -> Path:
    """Clears away whatever a killed job left."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def copy_dataset(origin: epath.Path, destination: epath.Path) -> None:
    """Index last. Two hosts may upload at once: their files hold the same records."""
    tell(f"Copying the prepared corpus to {destination}.")
    for path in origin.iterdir():
        if path.name != store.INDEX_FILE:
            path.copy(destination / path.name, overwrite=True)
    write_whole(destination / store.INDEX_FILE, (origin / store.INDEX_FILE).read_bytes())


def build(
    source: Source,
    mel_files: dict[str, FoundFile],
    request: DataRequest,
    spec: MelSpec,
    f0: bool,
    folder: Path,
) -> None:
    index, mels = store.Index(), None
    try:
        # Each thread has a core of its own, so BLAS must not start more.
        with threadpoolctl.threadpool_limits(1), tempfile.TemporaryDirectory(dir=folder) as scratch:
            if mel_files and isinstance(source, AudioFolder):
                mels = pair_mels(source.files, mel_files, spec, request.mel_layout)
                if mels.delay:
                    tell(f"These mels are padded otherwise. Shifting audio {mels.delay:+} samples.")
            records = Analysis(spec, f0, mels, Path(scratch)).records(source, index)
            store.write_dataset(folder, records, spec, f0)
        causes = [f"{name} ({cause})" for name, cause in index.skipped.items()]
        require(
            sum(index.frames) > 1,
            f"{source.label} has no usable audio{': ' if causes else ''}{name_some(causes)}. Give "
            "--data a folder of WAV, FLAC, MP3 or Ogg recordings.",
        )
        store.write_index(folder, index)
    except BaseException:
        shutil.rmtree(folder.parent, ignore_errors=True)
        raise


def summarize(label: str, corpus: store.Corpus) -> None:
    index, spec = corpus.index, corpus.spec
    for name, cause in index.skipped.items():
        tell(f"Skipped {name}: {cause}.")
    minutes = sum(index.frames) * spec.hop_length / spec.sample_rate / 60
    tell(
        f"{label}: {len(index.names)} recordings, {minutes:.1f} min, {len(index.skipped)} skipped."
    )

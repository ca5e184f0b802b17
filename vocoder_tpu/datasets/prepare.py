"""Finding the prepared form of a corpus, or making it."""

import dataclasses
import hashlib
import json
import os
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

import threadpoolctl
from etils import epath

from vocoder_tpu.audio.mel import MelSpec
from vocoder_tpu.audio.mel_formats import convertible_format
from vocoder_tpu.base.errors import name_some, require, tell
from vocoder_tpu.datasets import store, tfds_speech
from vocoder_tpu.datasets.analysis import Analysis
from vocoder_tpu.datasets.audit import has_all_its_audio, is_audited, mark_audited
from vocoder_tpu.datasets.finding_mels import NO_MELS, find_mels
from vocoder_tpu.datasets.folder import AudioFolder
from vocoder_tpu.datasets.paired_mels import PairedMels, pair_mels
from vocoder_tpu.datasets.source import TFDS_PREFIX, Source
from vocoder_tpu.storage.caches import cache_folder
from vocoder_tpu.storage.files import absolute, is_remote, write_whole
from vocoder_tpu.storage.locks import exclusively

VERSION_1_MEL_FIELDS = 8


@dataclasses.dataclass(frozen=True)
class DataRequest:
    data: str  # A folder of audio, or tfds:NAME.
    mels: str | None = None  # A folder of mels, or "none". By default, any beside the audio.
    mel_layout: str | None = None
    mel_format: str | None = None
    version: int | None = None  # Of the format whose batches are wanted. By default, any.

    def continuing(self, identity: dict[str, Any] | None) -> "DataRequest":
        """For a run that has trained on the corpus with that `corpus_identity`."""
        return dataclasses.replace(self, version=identity.get("format", 1)) if identity else self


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
        mel_files = find_mels(source, request.mels, convertible_format(request.mel_format, spec))
    require(
        mel_files or not request.mel_format,
        f"--mel_format is given, but no mels were found for {request.data}. Give them as --mels.",
    )
    mel_stamps = [(name, str(file.path), file.stamp) for name, file in mel_files.items()]
    made_from = [source.label, source.stamp(), mel_stamps, request.mel_layout, mel_key(spec), f0]
    made_from += [request.mel_format] if request.mel_format else []
    stem = re.sub("[^a-z0-9]+", "_", source.label.rpartition("/")[2].lower())[:32].strip("_")
    place = Path("_".join(filter(None, ["vocoder", stem, digest(made_from)])), store.TFDS_VERSION)
    folder = local_dir / place

    def paired() -> PairedMels | None:
        if not (mel_files and isinstance(source, AudioFolder)):
            return None
        return pair_mels(source.files, mel_files, spec, request.mel_layout, request.mel_format)

    def is_usable() -> bool:
        if not (folder / store.INDEX_FILE).exists():
            return False
        if not store.is_whole(folder, spec):
            tell(f"The prepared corpus in {folder} is damaged.")
            return False
        return has_all_its_audio(store.Corpus(folder, spec), source, paired)

    # One lock for each source, since different settings would share a download.
    lock = local_dir / f".vocoder_{digest(source.label)}.lock"
    copy = data_dir / place
    ready = store.is_checked(folder) and is_audited(folder)
    # In a folder that cannot be written, no lock can be taken, and none is needed.
    if not (ready or (not os.access(local_dir, os.W_OK) and is_usable())):
        with exclusively(lock, lambda: tell(f"Waiting for another job to prepare {source.label}.")):
            usable = is_usable()
            if not usable and is_remote(copy) and (copy / store.INDEX_FILE).exists():
                copy_dataset(copy, epath.Path(empty_folder(folder)))
                if usable := is_usable():
                    mark_audited(copy)
                else:
                    (copy / store.INDEX_FILE).unlink(missing_ok=True)  # It is replaced below.
            if not usable:
                build(source, paired(), spec, f0, folder)
    if is_remote(copy) and not ((copy / store.INDEX_FILE).exists() and is_audited(copy)):
        copy_dataset(epath.Path(folder), copy)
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


def empty_folder(folder: Path) -> Path:
    """Clears away whatever a killed job left."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def copy_dataset(origin: epath.Path, destination: epath.Path) -> None:
    """Index last. Two hosts may upload at once: their files hold the same records."""
    tell(f"Copying the prepared corpus to {destination}.")
    for path in origin.iterdir():
        if path.name not in (store.INDEX_FILE, store.CHECKED_FILE):
            path.copy(destination / path.name, overwrite=True)
    write_whole(destination / store.INDEX_FILE, (origin / store.INDEX_FILE).read_bytes())


def build(source: Source, mels: PairedMels | None, spec: MelSpec, f0: bool, folder: Path) -> None:
    if mels and mels.delay:
        whose = "These mels come from a centred STFT, and the model's do not"
        whose = (
            whose if mels.delay > 0 else "The model's mels come from a centred STFT, unlike these"
        )
        tell(f"{whose}. Shifting the audio by {mels.delay:+} samples to match.")
    empty_folder(folder)
    try:
        # Each thread has a core of its own, so BLAS must not start more.
        with threadpoolctl.threadpool_limits(1), tempfile.TemporaryDirectory(dir=folder) as scratch:
            records = Analysis(spec, f0, mels, Path(scratch)).records(source)
            index = store.write_dataset(folder, records, spec, f0)
        causes = [f"{name} ({cause})" for name, cause in index.skipped.items()]
        require(
            sum(index.frames) > 1,
            f"{source.label} has no usable audio{': ' if causes else ''}{name_some(causes)}. Give "
            "--data a folder of recordings, such as WAV or FLAC files.",
        )
        mark_audited(folder)
        store.write_index(folder, index)
        store.mark_checked(folder)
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

"""Finding and reading a corpus that release 0.1.0 prepared: float32 blocks in ArrayRecord files."""

import contextlib
import os
import shutil
from pathlib import Path

from etils import epath

from vocoder_tpu.base.errors import tell
from vocoder_tpu.datasets.audit import find_flaw, is_audited, mark_audited
from vocoder_tpu.datasets.blocks import BlockFormat
from vocoder_tpu.datasets.corpus import CHECKED_FILE, INDEX_FILE, Corpus, Index, digest
from vocoder_tpu.datasets.inputs import Input
from vocoder_tpu.datasets.naming import dataset_name, mel_key
from vocoder_tpu.datasets.offline_tfds import tfds
from vocoder_tpu.datasets.places import data_folders, preparing
from vocoder_tpu.datasets.request import DataRequest
from vocoder_tpu.storage.files import download, list_files, require_space, write_whole
from vocoder_tpu.storage.versioned import read_json


class Version1Corpus(Corpus):
    def __init__(self, folder: epath.Path, form: BlockFormat) -> None:
        self.index = Index(**read_json(folder / INDEX_FILE, 1))
        super().__init__(folder, BlockFormat(form.spec, form.f0, exact=True), self.index.frames)
        self.identity, self.skipped = self.index.identity(), self.index.skipped
        # A given mel's digest follows its recording's, which is a SHA-1 in hexadecimal.
        self.has_given_mels = len(self.index.digests[0]) > 40
        self._records = tfds.builder_from_directory(folder).as_data_source(
            "train", deserialize_method=tfds.decode.DeserializeMethod.RAW_BYTES
        )

    def examples(self, blocks: range) -> list[bytes]:
        try:
            return [self._records[block] for block in blocks]
        except Exception as error:  # ArrayRecord and TFDS each fail in their own ways.
            with contextlib.suppress(OSError):
                (self.folder / CHECKED_FILE).unlink()
            raise self.damage(error) from None


def place_of(given: Input, request: DataRequest, form: BlockFormat) -> str:
    """The folder that release 0.1.0 gave the corpus, within TFDS_DATA_DIR."""
    label, files = given.source.label, given.mel_files
    mel_stamps = [(name, str(file.path), file.stamp) for name, file in files.items()]
    made_from = [label, given.source.stamp(), mel_stamps, request.mel_layout]
    made_from += [mel_key(form.spec), form.f0, *filter(None, [request.mel_format])]
    return f"{dataset_name(label, digest(made_from))}/1.0.0"


def find(given: Input, request: DataRequest, form: BlockFormat) -> Corpus | None:
    """On a local disk, where one in a bucket is first copied. None unless it is fit to use."""
    stored, folder = (each / place_of(given, request, form) for each in data_folders())
    folder = epath.Path(folder)
    is_in_bucket = os.fspath(stored) != os.fspath(folder) and (stored / INDEX_FILE).exists()
    if not (is_in_bucket or (folder / INDEX_FILE).exists()):
        return None
    with preparing(folder.parent.name):
        corpus = if_whole(folder, form)
        if is_in_bucket and not corpus:
            copy_corpus(stored, Path(folder))
            corpus = if_whole(folder, form)
        flaw = corpus and find_flaw(corpus, given, request)
        if is_in_bucket and is_audited(folder):
            mark_audited(stored)
    if flaw and request.version != 1:
        tell(f"{flaw}, so it is prepared again.")
        return None
    if flaw:
        tell(
            f"{flaw}. This run keeps the batches that it began with. To leave them, start another "
            "--workdir with --init_from."
        )
    return corpus


def copy_corpus(origin: epath.Path, destination: Path) -> None:
    shutil.rmtree(destination, ignore_errors=True)
    sizes = {name: size for name, size, _ in list_files(origin) if name != CHECKED_FILE}
    require_space(destination, sum(sizes.values()), f"A copy of {origin}")
    tell(f"Copying the prepared corpus to {destination}.")
    for name in sorted(sizes, key=lambda name: name == INDEX_FILE):
        download(origin / name, destination / name)


def if_whole(folder: epath.Path, form: BlockFormat) -> Corpus | None:
    """Reads all of a corpus, unless its files are as they were when that was last done."""
    if not (folder / INDEX_FILE).exists():
        return None
    checked = folder / CHECKED_FILE
    files = sorted([*Path(folder).glob("*.array_record-*"), *Path(folder).glob("*.json")])
    stamps = "".join(f"{f.name} {f.stat().st_size} {f.stat().st_mtime_ns}\n" for f in files)
    try:
        corpus = Version1Corpus(folder, form)
        if not (checked.exists() and checked.read_bytes() == stamps.encode()):
            for block in range(corpus.first_blocks[-1]):
                corpus.examples(range(block, block + 1))
            with contextlib.suppress(OSError):  # One that is read-only is checked every time.
                write_whole(checked, stamps.encode())
    except Exception:  # TFDS's metadata may be what is damaged.
        tell(f"The prepared corpus in {folder} is damaged.")
        return None
    return corpus

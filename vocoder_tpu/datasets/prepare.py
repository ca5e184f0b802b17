"""Finding the prepared form of a corpus, or making it."""

import dataclasses

from etils import epath

from vocoder_tpu.audio.mel import MelSpec
from vocoder_tpu.base.errors import Refusal, require, tell
from vocoder_tpu.datasets import store, usage, version_1
from vocoder_tpu.datasets.blocks import BlockFormat
from vocoder_tpu.datasets.building import Build
from vocoder_tpu.datasets.corpus import INDEX_FILE, Corpus, digest
from vocoder_tpu.datasets.finding_mels import NO_MELS
from vocoder_tpu.datasets.folder import AudioFiles
from vocoder_tpu.datasets.inputs import Input, open_inputs
from vocoder_tpu.datasets.layout import FORMAT_VERSION, TFDS_VERSION
from vocoder_tpu.datasets.naming import DATASET_NAME, dataset_name, digest_of_files, mel_key
from vocoder_tpu.datasets.parts import PartWriter, write_parts
from vocoder_tpu.datasets.places import data_folders, preparing
from vocoder_tpu.datasets.request import DataRequest
from vocoder_tpu.datasets.tfds_speech import TfdsSpeech
from vocoder_tpu.storage.files import absolute

MOST_SKIPPED_NAMED = 100


def prepare(
    request: DataRequest, spec: MelSpec, f0: bool, writer: PartWriter = write_parts
) -> Corpus:
    """Returns the corpus, ready under TFDS_DATA_DIR."""
    form, label = BlockFormat(spec, f0, request.version == 1), ", ".join(request.train_sources)
    if folder := prepared_folder(request):
        corpus = open_named(folder, form)
        usage.note_use(folder.parent)
        if corpus.has_given_mels:
            require(
                request.mels != NO_MELS,
                f"{folder} holds an acoustic model's mels, so --mels={NO_MELS} cannot apply. Give "
                "its recordings as --data, or leave --mels out to train on the mels that it holds.",
            )
            tell(f"{folder} was prepared with an acoustic model's mels, not those of the audio.")
    else:
        inputs = open_inputs(request, spec)
        corpus = find_or_build(inputs, request, form, writer)
        label = ", ".join(each.source.label for each in inputs)
        series = series_of(inputs, request, form)
        # A host's own copy of a corpus keeps the one in the bucket in use too.
        for root in {*map(str, data_folders())}:
            usage.note_use(absolute(root) / corpus.folder.parent.name, label, series)
    summarize(label, corpus)
    return corpus


def find_or_build(
    inputs: list[Input], request: DataRequest, form: BlockFormat, writer: PartWriter
) -> Corpus:
    made_from = digest([[*map(fingerprint, inputs)], settings_of(request, form)])
    name, (data_dir, local_dir) = dataset_name(inputs[0].source.label, made_from), data_folders()
    # Version 1's batches come from all over a corpus, which only a disk can serve.
    folder = (absolute(local_dir) if form.exact else data_dir) / name / TFDS_VERSION
    manifest = store.read_manifest(folder)
    if manifest and store.is_checked(folder):
        return store.StoredCorpus(folder, manifest, form)
    may_be_version_1 = len(inputs) == 1 and not request.peak and request.version in (None, 1)
    if may_be_version_1 and not manifest and (earlier := version_1.find(inputs[0], request, form)):
        return earlier
    with preparing(name):
        if manifest := store.read_manifest(folder):
            if (corpus := store.StoredCorpus(folder, manifest, form)).is_whole():
                return corpus
            tell(f"The prepared corpus in {folder} is damaged.")
        return Build(folder, inputs, request, form).run(writer)


def fingerprint(given: Input) -> list[object]:
    source = given.source
    if isinstance(source, AudioFiles):
        return [given.prefix, *map(digest_of_files, (source.files, given.mel_files.values()))]
    assert isinstance(source, TfdsSpeech)
    return [given.prefix, source.label, source.stamp(), source.from_archives]


def settings_of(request: DataRequest, form: BlockFormat) -> list[object]:
    mels = [request.mel_layout, request.mel_format, request.skip_missing_mels]
    return [FORMAT_VERSION, mel_key(form.spec), form.f0, form.exact, request.peak, *mels]


def series_of(inputs: list[Input], request: DataRequest, form: BlockFormat) -> str:
    """The same only if a corpus differs in its files alone, and so replaces the one before."""
    sources = [(each.prefix, each.source.label, bool(each.mel_files)) for each in inputs]
    mels = str(absolute(request.mels)) if request.mels and request.mels != NO_MELS else None
    return digest([sources, mels, settings_of(request, form)])


def prepared_folder(request: DataRequest) -> epath.Path | None:
    """If DATA names a prepared corpus itself, so that its recordings need not even be listed."""
    for data in request.train_sources + request.valid_sources:
        path = absolute(data)
        folder = path / TFDS_VERSION if DATASET_NAME.fullmatch(path.name) else path
        if folder.name == TFDS_VERSION and (folder / INDEX_FILE).exists():
            plain = DataRequest(data, version=request.version)
            require(
                request in (plain, dataclasses.replace(plain, mels=NO_MELS)),
                f"{data} is a prepared corpus, so it must be the only --data. Give --valid, "
                "--mels, --peak and any more data to `prepare`, with the recordings.",
            )
            return folder
    return None


def open_named(folder: epath.Path, form: BlockFormat) -> Corpus:
    again = "Run `prepare` on its recordings, with this --config."
    if manifest := store.read_manifest(folder):
        require(
            manifest.mel == mel_key(form.spec),
            f"{folder} holds mels of {manifest.mel}, and this model takes {mel_key(form.spec)}. "
            f"{again}",
        )
        require(manifest.f0 or not form.f0, f"{folder} has no F0, which this model needs. {again}")
        corpus = store.StoredCorpus(
            folder, manifest, BlockFormat(form.spec, form.f0, manifest.exact)
        )
        if corpus.is_whole():
            return corpus
    raise Refusal(f"The prepared corpus in {folder} is damaged. {again}")


def summarize(label: str, corpus: Corpus) -> None:
    skipped, spec = list(corpus.skipped.items()), corpus.spec
    for name, cause in skipped[:MOST_SKIPPED_NAMED]:
        tell(f"Skipped {name}: {cause}.")
    if len(skipped) > MOST_SKIPPED_NAMED:
        tell(f"{corpus.folder / INDEX_FILE} names the rest that were skipped.")
    minutes = corpus.frames.sum() * spec.hop_length / spec.sample_rate / 60
    valid = f" ({corpus.valid_clips} of them --valid)" if corpus.valid_clips else ""
    count = len(corpus.frames)
    tell(f"{label}: {count} recordings{valid}, {minutes:.1f} min, {len(skipped)} skipped.")

"""Making a corpus: whatever parts it lacks, and then the manifest that joins them."""

import dataclasses
import itertools
import shutil
from pathlib import Path

from etils import epath

from vocoder_tpu.base.errors import Refusal, Unavailable, name_some, require, tell
from vocoder_tpu.datasets import store
from vocoder_tpu.datasets.blocks import BlockFormat
from vocoder_tpu.datasets.corpus import INDEX_FILE, Index
from vocoder_tpu.datasets.holdout import choose_split
from vocoder_tpu.datasets.inputs import Input
from vocoder_tpu.datasets.layout import FORMAT_VERSION, Layout
from vocoder_tpu.datasets.naming import mel_key
from vocoder_tpu.datasets.paired_mels import PairedMels
from vocoder_tpu.datasets.parts import PartWriter, Work
from vocoder_tpu.datasets.places import data_folders
from vocoder_tpu.datasets.request import DataRequest
from vocoder_tpu.datasets.store import Manifest, StoredCorpus
from vocoder_tpu.storage.files import remove_folder


@dataclasses.dataclass(frozen=True)
class Build:
    folder: epath.Path
    inputs: list[Input]
    request: DataRequest
    form: BlockFormat

    def run(self, write_parts: PartWriter) -> StoredCorpus:
        """A failure or a kill leaves the parts that are finished for the next time."""
        groups = [each.source.groups() for each in self.inputs]
        layout = Layout(self.folder, self.folder.parent.name, sum(map(len, groups)), self.form)
        whole, numbers, works = layout.whole_parts(), itertools.count(), []
        if kept := len([*filter(None, whole)]):
            tell(f"Keeping the {kept} of {layout.parts} parts that are prepared already.")
        for given, own in zip(self.inputs, groups):
            lacking = {part: group for group, part in zip(own, numbers) if not whole[part]}
            if lacking:
                mels = given.paired_mels(self.request, self.form.spec)
                tell_of_shift(mels)
                works.append(Work(layout, lacking, given.prefix, mels, self.request.peak))
        (self.folder / INDEX_FILE).unlink(missing_ok=True)
        scratch = data_folders()[1] / layout.name / "scratch"
        shutil.rmtree(scratch, ignore_errors=True)  # What a killed job left.
        scratch.mkdir(parents=True)
        valid_parts = sum(len(own) for given, own in zip(self.inputs, groups) if given.is_valid)
        try:
            if works:
                write_parts(works, scratch)
            return self._finish(layout, valid_parts)
        except Refusal as refusal:
            # Input that has been put right gives a corpus of another name.
            if not (kept or isinstance(refusal, Unavailable)):
                remove_folder(self.folder.parent)
            raise
        finally:
            remove_with_empty_parent(scratch)

    def _finish(self, layout: Layout, valid_parts: int) -> StoredCorpus:
        indexes, request = layout.read_indexes(), self.request
        first_valid = layout.parts - valid_parts
        require_audio(indexes[:first_valid], request.train_sources, "--data")
        if valid_parts:
            require_audio(indexes[first_valid:], request.valid_sources, "--valid")
        index = Index.joined(indexes)
        version = None if self.form.exact else FORMAT_VERSION
        valid_clips = sum(len(each.names) for each in indexes[first_valid:])
        settings = {"format": version, "peak": request.peak, "valid": valid_clips}
        manifest = Manifest(
            shard_name=layout.name,
            mel=mel_key(self.form.spec),
            f0=self.form.f0,
            exact=self.form.exact,
            given_mels=bool(self.inputs[0].mel_files),
            identity=index.identity() | {key: value for key, value in settings.items() if value},
            skipped=index.skipped,
            valid_clips=valid_clips,
            split={},
            part_clips=[len(each.names) for each in indexes],
            frames=index.frames,
        )
        corpus = StoredCorpus(self.folder, manifest, self.form)
        corpus.index = index
        corpus.split = choose_split(corpus)
        layout.write_tfds_metadata(indexes)
        store.write_manifest(self.folder, dataclasses.replace(manifest, split=vars(corpus.split)))
        store.mark_checked(self.folder)
        return corpus


def require_audio(indexes: list[Index], sources: list[str], flag: str) -> None:
    causes = [f"{name} ({cause})" for index in indexes for name, cause in index.skipped.items()]
    require(
        sum(sum(index.frames) for index in indexes) > 1,
        f"{name_some(sources)} has no usable audio{': ' if causes else ''}{name_some(causes)}. "
        f"Give {flag} a folder of recordings, such as WAV or FLAC files.",
    )


def tell_of_shift(mels: PairedMels | None) -> None:
    if mels and mels.delay:
        whose = "These mels come from a centred STFT, and the model's do not"
        if mels.delay < 0:
            whose = "The model's mels come from a centred STFT, unlike these"
        tell(f"{whose}. Shifting the audio by {mels.delay:+} samples to match.")


def remove_with_empty_parent(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if folder.parent.exists() and not any(folder.parent.iterdir()):
        folder.parent.rmdir()

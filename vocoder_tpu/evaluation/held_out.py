"""The clips that training holds out of some data, if no model at hand was trained on them."""

import dataclasses
import os
from collections.abc import Iterable
from typing import Any, NamedTuple

from vocoder_tpu.base.errors import name_some, require, tell
from vocoder_tpu.convert.opening import is_on_hub
from vocoder_tpu.datasets.corpus import Corpus
from vocoder_tpu.datasets.prepare import prepare, prepared_folder
from vocoder_tpu.datasets.request import DataRequest
from vocoder_tpu.datasets.source import TFDS_PREFIX
from vocoder_tpu.formats.stored_model import split_choice
from vocoder_tpu.formats.workdir import read_record
from vocoder_tpu.models.base import VocoderModel
from vocoder_tpu.storage.files import absolute


class Run(NamedTuple):
    """What a workdir's record says that it trained on."""

    model: str
    sources: list[str]
    corpus: dict[str, Any]  # Its identity.


def corpus_as_trained(request: DataRequest, model: VocoderModel, names: Iterable[str]) -> Corpus:
    """Refuses if a workdir among the models `names` split those recordings in another way."""
    runs = list(filter(None, map(run_of, names)))
    related = [run for run in runs if overlap(run.sources, request.train_sources)]
    if prepared_folder(request):  # It holds the mels that it holds, whichever are scored.
        request = dataclasses.replace(request, mels=None)
    request = request.continuing(related[0].corpus if related else None)
    corpus = prepare(request, model.mel_spec, f0="f0" in model.controls)
    for run in runs:
        if not splits_alike(run, request, corpus):
            trained = f"{run.model} was trained on {name_some(run.sources)}"
            require(
                run not in related,
                f"{trained}, held out other clips, and may have learned these. {way_out(run)}",
            )
            tell(f"{trained}. These clips are new to it only if that has none of them.")
    return corpus


def way_out(run: Run) -> str:
    if "valid" in run.corpus:
        return "Give its --valid set as --data, without --held_out."
    return (
        "Give --held_out with the run's own --data, --mels and --missing_mels, or else recordings "
        "that it never saw, without --held_out."
    )


def run_of(name: str) -> Run | None:
    record = None if is_on_hub(name) else read_record(split_choice(absolute(name))[0])
    if record is None:
        return None
    data = record.launches[-1]["config"]["data"]
    return Run(name, DataRequest(data).train_sources, record.identity["corpus"])


def splits_alike(run: Run, request: DataRequest, corpus: Corpus) -> bool:
    if run.corpus["content"] == corpus.identity["content"]:
        return True
    # Given mels count as content, but have no say in the split.
    return (
        "valid" not in run.corpus
        and run.corpus["recordings"] == corpus.identity["recordings"]
        and [*map(place, run.sources)] == [*map(place, request.train_sources)]
    )


def place(data: str) -> str:
    return data if data.startswith(TFDS_PREFIX) else os.fspath(absolute(data))


def overlap(first: list[str], second: list[str]) -> bool:
    """Whether they may share recordings: one lies within the other, or beside its file list."""

    def home(data: str) -> str:
        if data.startswith(TFDS_PREFIX):
            return f"{data.partition('@')[0]}/"
        path = absolute(data)
        return f"{path.parent if path.is_file() else path}/"

    pairs = [(a, b) for a in map(home, first) for b in map(home, second)]
    return any(a.startswith(b) or b.startswith(a) for a, b in pairs)

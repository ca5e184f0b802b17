import contextlib
import io
import os
import time

import numpy as np
import pytest

from tests.speech import sample, write
from vocoder_tpu.audio.mel import MelSpec, log_mel
from vocoder_tpu.cli.main import run
from vocoder_tpu.datasets.batch import SliceShape
from vocoder_tpu.datasets.holdout import split_corpus
from vocoder_tpu.datasets.places import data_folders
from vocoder_tpu.datasets.prepare import DataRequest, prepare
from vocoder_tpu.datasets.slices import Slices
from vocoder_tpu.storage.files import write_whole


@pytest.mark.parametrize("place", ["data_dir", "gcs"])
def test_only_what_nothing_uses_is_deleted(request, place, tmp_path, monkeypatch, capsys):
    request.getfixturevalue(place)

    def prepared(name, number=None):
        if number:
            write(tmp_path / name / "a.wav", sample(number, 1))
        return prepare(DataRequest(str(tmp_path / name)), MelSpec(), f0=False)

    def left_after(*flags, code=0):
        assert run(["corpora", *flags]) == code
        return {name for name, corpus in corpora.items() if corpus.folder.exists()}

    corpora = {"old": prepared("a", 1), "new": prepared("a", 2), "other": prepared("b", 3)}
    corpora |= {"trained": (trained := prepared("c", 4)), "edited since": prepared("c", 5)}
    Slices(trained, split_corpus(trained)[0], SliceShape(4), 1, 0).batch(0, [0])
    foreign = data_folders()[0] / "vocoder_speech/1.0.0/dataset_info.json"
    write_whole(foreign, b"The user's own dataset.")

    assert left_after() == set(corpora)
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 5
    (line,) = [line for line in lines if "replaced" in line]
    assert f"{corpora['old'].folder.parent} (from {tmp_path / 'a'})" in line
    assert left_after("--delete") == set(corpora) - {"old"}
    assert "trained" in left_after("--delete", trained.folder.parent.name, code=2)
    assert "other" in left_after("--delete", "vocoder_speech", code=2)
    assert "other" not in left_after("--delete", str(corpora["other"].folder.parent))

    later = time.time() + 31 * 86400
    monkeypatch.setattr(time, "time", lambda: later)
    prepared("a")
    assert left_after("--delete") == {"new"}
    assert left_after("--delete", "--days=0") == set()
    assert foreign.exists()


def test_the_same_recordings_put_to_another_use_replace_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number, name in enumerate("ab", 1):
        write(tmp_path / name / "1.wav", sample(number, 1))
    for folder in ("a", "first", "second"):
        (tmp_path / folder).mkdir(exist_ok=True)
        np.save(f"{folder}/1.npy", log_mel(sample(1, 1), MelSpec()))
    requests = [DataRequest("a", mels) for mels in ("none", None, "first", "second")]
    requests += [DataRequest(("a", "b"), "none"), DataRequest("a", "none", valid="b")]
    folders = {prepare(request, MelSpec(), f0=False).folder for request in requests}
    assert run(["corpora", "--delete"]) == 0
    assert len(folders) == 6 and all(folder.exists() for folder in folders)


def test_every_host_keeps_the_corpus_on_its_own_disk(tmp_path):
    write(tmp_path / "in/a.wav", sample(1, 1))
    corpus = prepare(DataRequest(str(tmp_path / "in")), MelSpec(), f0=False)
    Slices(corpus, split_corpus(corpus)[0], SliceShape(4), 2, 0).batch(0, [1])
    assert run(["corpora", "--delete", "--days=0"]) == 0
    assert corpus.folder.exists()


def test_a_source_whose_name_is_not_utf8_is_listed(tmp_path, capsys):
    write(tmp_path / "in/a.wav", sample(1, 1))
    folder = (tmp_path / "in").rename(tmp_path / os.fsdecode(b"caf\xe9"))
    with contextlib.redirect_stderr(io.StringIO()):  # Unlike the real one, pytest's is strict.
        prepare(DataRequest(str(folder)), MelSpec(), f0=False)
    assert run(["corpora"]) == 0
    assert f"(from {tmp_path}/caf" in capsys.readouterr().out


def test_a_link_to_a_corpus_elsewhere_is_left_alone(tmp_path, data_dir):
    write(tmp_path / "in/a.wav", sample(1, 1))
    folder = prepare(DataRequest(str(tmp_path / "in")), MelSpec(), f0=False).folder
    os.symlink(folder.parent.rename(tmp_path / "shared"), folder.parent)
    assert run(["corpora", "--delete", "--days=0"]) == 0
    assert (folder / "corpus.json").exists()

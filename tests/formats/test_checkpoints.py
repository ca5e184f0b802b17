"""Loading from a workdir in which training is saving and deleting checkpoints."""

import shutil
import tarfile
from pathlib import Path

import pytest
from etils import epath

import vocoder_tpu
from vocoder_tpu.base.errors import Refusal
from vocoder_tpu.formats import checkpoints
from vocoder_tpu.formats.stored_model import read_stored


@pytest.fixture
def steps(tmp_path, monkeypatch):
    """The checkpoints folder of a workdir with steps 20 and 30."""
    with tarfile.open(Path(__file__).with_name("version_1.tar.gz")) as archive:
        archive.extractall(tmp_path, filter="data")
    folder = tmp_path / "hifigan/workdir/checkpoints"
    shutil.copytree(folder / "20", folder / "30")
    monkeypatch.setattr(checkpoints, "DELETING_SECONDS", 0)
    return folder


def refusal(model):
    with pytest.raises(Refusal) as raised:
        vocoder_tpu.load(model)
    return str(raised.value).replace(str(model.parent.parent), "WORKDIR")


def test_a_deleted_checkpoint_is_not_called_damaged(steps):
    message = refusal(steps / "10")
    assert "no checkpoint at step 10" in message and "30, 20" in message
    assert "damaged" not in message


def test_nor_is_one_that_is_half_deleted(steps, monkeypatch):
    shutil.rmtree(steps / "20/model")
    assert "damaged" in refusal(steps / "20")
    monkeypatch.setattr(checkpoints.time, "sleep", lambda _: shutil.rmtree(steps / "20"))
    assert refusal(steps / "20").endswith("the steps that it has: 30.")


def test_a_load_follows_training_to_a_later_checkpoint(steps, monkeypatch, capsys):
    def read_after_training_moves_on(folder, placement):
        if folder.parent.name == "30":
            (steps / "30").rename(steps / "40")
        return read_item(folder, placement)

    read_item = checkpoints.read_item
    monkeypatch.setattr(checkpoints, "read_item", read_after_training_moves_on)
    assert checkpoints.read_latest(epath.Path(steps.parent), ["model"])[0] == 40
    assert capsys.readouterr().err == ""


def test_a_description_names_its_model_and_step(steps):
    for model, step in [(steps.parent, 30), (steps / "20", 20), (steps / "../../model", None)]:
        assert read_stored(model)[0]["origin"] == {"model": str(model), "step": step}

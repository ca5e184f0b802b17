import json
import shutil
from pathlib import Path

import pytest
import yaml
from etils import epath

from tests.small_models import HIFIGAN, random_params
from vocoder_tpu.base.errors import Refusal
from vocoder_tpu.convert.commands import export, import_model
from vocoder_tpu.formats.model_folder import read_model_folder, write_model_folder


def contents(folder):
    return {file: file.is_file() and file.read_bytes() for file in folder.rglob("*")}


@pytest.fixture
def here(tmp_path, monkeypatch):
    """Holds a model folder, a link to it, a workdir's files and a plain file."""
    monkeypatch.chdir(tmp_path)
    write_model_folder(epath.Path("model"), HIFIGAN, random_params(HIFIGAN))
    (tmp_path / "link").symlink_to("model")
    (tmp_path / "run/checkpoints/5").mkdir(parents=True)
    for name in "run/run.json", "run/metrics.jsonl", "notes":
        (tmp_path / name).write_text("{}")
    shutil.copytree(Path(__file__).parent / "upstream/audioldm", "theirs")
    return tmp_path


def test_an_export_may_lie_in_a_workdir_and_be_repeated(here):
    export("model", "safetensors", "run/exported")
    export("model", "safetensors", "run/exported")
    assert read_model_folder(here / "run/exported")[0] == HIFIGAN


def test_exports_name_their_model_and_step_but_no_path(stored, here):
    checkpoint = max((stored / "hifigan/workdir/checkpoints").glob("[0-9]*"))
    export(checkpoint, "safetensors", "voice")
    origin = {"model": "workdir", "step": int(checkpoint.name)}
    assert json.loads(Path("voice/vocoder.json").read_text())["origin"] == origin
    assert json.dumps(origin) in Path("voice/README.md").read_text()
    assert not any(here.name.encode() in content for content in contents(here / "voice").values())

    torch = pytest.importorskip("torch")
    export(here / "voice", "torch", "torch/g.pt")
    saved = torch.load("torch/g.pt", weights_only=True)["generator"]
    assert saved._metadata["origin"] == origin | {"model": "voice"}


def test_the_card_has_the_hubs_header_and_never_replaces_the_users(here):
    export("model", "safetensors", "voice")
    card = Path("voice/README.md")
    assert "hifigan" in yaml.safe_load(card.read_text().split("---")[1])["tags"]
    export("theirs", "safetensors", "voice")
    assert "16,000 Hz" in card.read_text()
    card.write_text("Mine.")
    export("model", "safetensors", "voice")
    assert card.read_text() == "Mine."


def test_a_model_folder_imports_as_itself(here):
    import_model("link", "copy")
    assert read_model_folder(here / "copy")[0] == HIFIGAN


@pytest.mark.parametrize(
    ("format", "output", "cause"),
    [
        ("safetensors", "link", "the model being exported"),
        ("onnx", "model/model.safetensors", "write over the model folder"),
        ("safetensors", "run", "write over the workdir"),
        ("savedmodel", "run/checkpoints/6", "write over the workdir"),
        ("torch", "run/metrics.jsonl", "write over the workdir"),
        ("onnx", "run", "is a folder"),
        ("torch", "new/", "is a folder"),
        ("savedmodel", "notes", "is a file"),
        ("safetensors", "notes/new", "cannot be written"),
        ("safetensors", "theirs", "another library's weights"),
        ("safetensors", "hf://me/voice", "hf upload"),
    ],
)
def test_a_bad_export_is_refused_and_changes_nothing(format, output, cause, here):
    before = contents(here)
    with pytest.raises(Refusal, match=cause):
        export("model", format, output)
    assert contents(here) == before


@pytest.mark.parametrize(
    ("checkpoint", "output", "cause"),
    [
        ("notes", "notes", "is a file"),
        ("notes", "run", "write over the workdir"),
        ("model/model.safetensors", "model", "would overwrite"),
        ("absent.pt", "new", "does not exist"),
        ("run", "new", "is a folder"),
        ("theirs", "theirs", "another library's weights"),
        ("model", "link", "would overwrite"),
        ("model/model.safetensors", "new", "Give the folder"),
    ],
)
def test_a_bad_import_is_refused_and_changes_nothing(checkpoint, output, cause, here):
    before = contents(here)
    with pytest.raises(Refusal, match=cause):
        import_model(checkpoint, output)
    assert contents(here) == before

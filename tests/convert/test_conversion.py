import pytest
from etils import epath

from tests.small_models import HIFIGAN, random_params
from vocoder_tpu.base.errors import Refusal
from vocoder_tpu.convert.commands import export, import_model
from vocoder_tpu.formats.model_folder import write_model_folder
from vocoder_tpu.formats.stored_model import read_model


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
    return tmp_path


def test_an_export_may_lie_in_a_workdir_and_be_repeated(here):
    export("model", "safetensors", "run/exported")
    export("model", "safetensors", "run/exported")
    assert read_model("run/exported")[0] == HIFIGAN


@pytest.mark.parametrize(
    ("format", "output", "cause"),
    [
        ("tflite", "new", "Choose from safetensors, torch, onnx, savedmodel"),
        ("safetensors", "link", "the model being exported"),
        ("onnx", "model/model.safetensors", "write over the model folder"),
        ("safetensors", "run", "write over the workdir"),
        ("savedmodel", "run/checkpoints/6", "write over the workdir"),
        ("torch", "run/metrics.jsonl", "write over the workdir"),
        ("onnx", "run", "is a folder"),
        ("torch", "new/", "is a folder"),
        ("savedmodel", "notes", "is a file"),
        ("safetensors", "notes/new", "cannot be written"),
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
    ],
)
def test_a_bad_import_is_refused_and_changes_nothing(checkpoint, output, cause, here):
    before = contents(here)
    with pytest.raises(Refusal, match=cause):
        import_model(checkpoint, output)
    assert contents(here) == before

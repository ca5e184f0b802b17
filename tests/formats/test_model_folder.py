import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from etils import epath

from tests.small_models import HIFIGAN, MODELS, random_params
from vocoder_tpu.base.errors import Refusal
from vocoder_tpu.formats.model_folder import read_model_folder, write_model_folder

LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 5000\n"


@pytest.fixture
def folder(tmp_path):
    write_model_folder(epath.Path(tmp_path), HIFIGAN, random_params(HIFIGAN))
    return tmp_path


def edit(folder, change):
    file = folder / "vocoder.json"
    description = json.loads(file.read_text())
    change(description)
    file.write_text(json.dumps(description))


@pytest.mark.parametrize("name", ["hifigan", "hift", "wavegru"])
def test_round_trip(name, tmp_path):
    write_model_folder(epath.Path(tmp_path), MODELS[name], random_params(MODELS[name]))
    model, params = read_model_folder(tmp_path)
    assert model == MODELS[name]
    jax.tree.map(np.testing.assert_array_equal, params, random_params(model))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda folder: edit(folder, lambda d: d.update(version=99)), "format version 99"),
        (lambda folder: edit(folder, lambda d: d.pop("mel")), "not a whole model"),
        (lambda folder: edit(folder, lambda d: d["model"].update(width=32)), "does not describe"),
        (lambda folder: edit(folder, lambda d: d["mel"].update(bands=10)), "mel.bands: 10 vs 12"),
        (lambda folder: edit(folder, lambda d: d["mel"].update(max_hz=99.0)), "mel.max_hz"),
        (lambda folder: edit(folder, lambda d: d["mel"].update(sample_rate=48000)), "sample_rate"),
        (lambda folder: edit(folder, lambda d: d["model"].update(kind="new")), "has no model.kind"),
        (lambda folder: os.truncate(folder / "vocoder.json", 30), "is damaged"),
        (lambda folder: os.truncate(folder / "model.safetensors", 5000), "not a whole model"),
        (lambda folder: (folder / "model.safetensors").unlink(), "not a whole model"),
        (lambda folder: (folder / "model.safetensors").write_text(LFS_POINTER), "git lfs pull"),
    ],
)
def test_damage_is_refused(damage, cause, folder):
    damage(folder)
    with pytest.raises(Refusal, match=cause):
        read_model_folder(folder)


def test_padding_may_be_switched(folder):
    edit(folder, lambda d: d["model"].update(zero_padded=not HIFIGAN.zero_padded))
    assert read_model_folder(folder)[0] == HIFIGAN.clone(zero_padded=not HIFIGAN.zero_padded)


def test_loading_and_synthesis_import_no_training_libraries(folder):
    script = (
        "import sys, numpy, vocoder_tpu;"
        "vocoder_tpu.load(sys.argv[1])(numpy.full((3, 12), -5.0));"
        "print(*{name.split('.')[0] for name in sys.modules})"
    )
    command, root = [sys.executable, "-c", script, folder], Path(__file__).parents[2]
    imported = set(subprocess.check_output(command, text=True, cwd=root).split())
    assert "jax" in imported
    assert not imported & {"tensorflow", "torch", "orbax"}

"""What an earlier release stored still opens. Never regenerate these; add one for a new version."""

import tarfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from etils import epath

import vocoder_tpu
from tests.small_models import random_mel
from vocoder_tpu.cli.config import load_config
from vocoder_tpu.cli.recipe import build_task
from vocoder_tpu.formats.checkpoints import read_latest
from vocoder_tpu.formats.workdir import read_record
from vocoder_tpu.models.description import describe_model
from vocoder_tpu.training.mesh import make_mesh
from vocoder_tpu.training.record import require_same_run
from vocoder_tpu.training.saving import in_structure_of
from vocoder_tpu.training.step import ShardedTask


@pytest.mark.parametrize("name", ["hifigan", "hift", "wavegru"])
def test_version_1_workdirs_and_model_folders(name, tmp_path):
    with tarfile.open(Path(__file__).with_name("version_1.tar.gz")) as archive:
        archive.extractall(tmp_path, filter="data")
    workdir = epath.Path(tmp_path, name, "workdir")
    controls = {"temperature": 0} if name == "wavegru" else {}
    for stored in (workdir, tmp_path / name / "model"):
        audio = vocoder_tpu.load(stored)(random_mel(2, bands=80), **controls)
        np.testing.assert_allclose(audio, np.load(tmp_path / name / "audio.npy"), atol=1e-4)

    task = build_task(load_config(f"{name}:tiny"), jnp.float32)
    require_same_run(workdir, read_record(workdir), describe_model(task.model) | task.state_layout)
    saved = read_latest(workdir)[1]
    state = in_structure_of(ShardedTask(task, make_mesh(8, 1), 0).state_shapes, saved)
    assert len(jax.tree.leaves(state)) == len(jax.tree.leaves(saved))
    assert state["progress"]["step"] == 20

import os
import re

import jax
import numpy as np
import pytest

from tests import recorded
from tests.convert import torch_models
from tests.convert.test_torch_import import SMALL, save
from tests.convert.torch_models import torch
from vocoder_tpu.cli.main import run
from vocoder_tpu.convert.commands import import_model
from vocoder_tpu.convert.opening import open_model
from vocoder_tpu.layers.norms import fold_spectral_norm, fold_weight_norm
from vocoder_tpu.models.critics.ensemble import build_critics
from vocoder_tpu.models.description import with_tuples

pytestmark = pytest.mark.filterwarnings("ignore:.*weight_norm.*:FutureWarning")


@pytest.fixture
def theirs(tmp_path):
    """Writes g_1 and do_1."""
    torch.manual_seed(0)
    save(tmp_path, {"generator": torch_models.HifiGan(SMALL).state_dict()}, SMALL)
    critics = torch_models.authors_critics()
    for module in critics.values():
        for name, weight in module.eval().requires_grad_(False).named_parameters():
            weight *= 0.1 if "bias" in name else 1.5 + torch.rand_like(weight)
    saved = {name: module.state_dict() for name, module in critics.items()}
    torch.save(saved | {"steps": 1}, tmp_path / "do_1", _use_new_zipfile_serialization=False)
    return {name: module.discriminators for name, module in critics.items()}


def test_they_score_as_in_pytorch_after_an_import(theirs, tmp_path):
    import_model(tmp_path / "g_1", tmp_path / "model")
    description, state = open_model(tmp_path / "model", ("critics",))
    variables, critics = state["critics"], build_critics(with_tuples(description["critics"]))
    params = fold_spectral_norm(fold_weight_norm(variables["params"]), variables["spectral"])
    audio = np.random.default_rng(0).standard_normal((1, 1024), np.float32)
    outputs = jax.jit(critics.apply)({"params": params}, audio)

    expected = []
    for critic, period in zip(theirs["mpd"], (2, 3, 5, 7, 11)):
        rows = np.pad(audio[0], (0, -audio.size % period), "reflect").reshape(1, 1, -1, period)
        expected.append(critic(torch.tensor(rows)))
    for critic in theirs["msd"]:
        expected.append(critic(torch.tensor(audio[None])))
        audio = torch.nn.AvgPool1d(4, 2, padding=2)(torch.tensor(audio)).numpy()
    for features, scores in zip(outputs, expected, strict=True):
        recorded.assert_close(features[-1][..., 0].T.ravel(), scores.numpy())


def test_they_are_read_only_when_asked_for_and_never_outlive_their_generator(theirs, tmp_path):
    assert "critics" not in open_model(tmp_path)[1]
    import_model(tmp_path, tmp_path / "model")
    assert "critics" not in open_model(tmp_path / "model")[1]
    (tmp_path / "do_1").unlink()
    import_model(tmp_path, tmp_path / "model")
    description, state = open_model(tmp_path / "model", ("critics",))
    assert "critics" not in state and "critics" not in description


def test_a_forks_critics_are_left_out(theirs, tmp_path, capsys):
    saved = torch.load(tmp_path / "do_1")
    torch.save({"mpd": saved["mpd"], "mrd": saved["msd"]}, tmp_path / "do_1")
    assert "critics" not in open_model(tmp_path / "g_1", ("critics",))[1]
    assert "of another design" in capsys.readouterr().err


def test_a_generator_imports_beside_critics_that_are_cut_short(theirs, tmp_path, capsys):
    os.truncate(tmp_path / "do_1", 1000)
    assert run(["import", str(tmp_path / "g_1"), f"--output={tmp_path}/model"]) == 0
    assert re.search("left out.*do_1 is cut short", capsys.readouterr().err)
    assert "critics" not in open_model(tmp_path / "model", ("critics",))[1]


@pytest.mark.slow
def test_a_fine_tune_starts_from_them(theirs, tmp_path):
    flags = "--config=hifigan:tiny", f"--init_from={tmp_path}/g_1", f"--workdir={tmp_path}/run"
    assert run(["train", *flags, "--config.num_steps=1", "--config.critic_start_step=0"]) == 0
    trained = open_model(tmp_path / "run", ("critics",))[1]["critics"]["params"]
    bias = theirs["mpd"][2].convs[3].bias
    np.testing.assert_allclose(trained["period_5"]["conv_3"]["bias"], bias, atol=2e-4)

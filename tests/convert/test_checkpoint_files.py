"""The ways in which people's checkpoints are wrapped, named and laid out in folders."""

import argparse
import collections
import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from etils import epath

from tests.convert import torch_models
from tests.convert.test_families import UPSTREAM
from tests.convert.test_torch_import import SMALL, save
from tests.convert.torch_models import torch
from vocoder_tpu.base.errors import Refusal
from vocoder_tpu.cli.main import run
from vocoder_tpu.convert.folders import choose_weights
from vocoder_tpu.convert.importing import import_checkpoint
from vocoder_tpu.convert.opening import open_model
from vocoder_tpu.convert.weight_files import read_tensors

pytestmark = pytest.mark.filterwarnings("ignore:.*weight_norm.*:FutureWarning")
safetensors_torch = pytest.importorskip("safetensors.torch")


@pytest.fixture(scope="module")
def state():
    torch.manual_seed(0)
    return torch_models.HifiGan(SMALL).state_dict()


def prefixed(prefix, state):
    return {prefix + key: value for key, value in state.items()}


def lightning(state):
    return {
        "state_dict": prefixed("gen._orig_mod.", state) | {"mpd.bias": torch.ones(2)},
        "hyper_parameters": argparse.Namespace(rate=np.float32(1), root=Path("/data")),
        "callbacks": collections.defaultdict(list, best=[torch.tensor(0.5)], seen={1}),
        "optimizer_states": [{"state": {0: {"exp_avg": torch.ones(3)}}}],
    }


@pytest.mark.parametrize(
    "write",
    [
        lambda state, path: torch.save({"model": state}, path),
        lambda state, path: torch.save({"state_dict": prefixed("module.", state)}, path),
        lambda state, path: torch.save(lightning(state), path),
        lambda state, path: safetensors_torch.save_file(state, path),
    ],
    ids=["model", "state_dict", "lightning", "safetensors"],
)
def test_wrapped_weights_are_the_same(write, state, tmp_path):
    _, expected = import_checkpoint(path := save(tmp_path, state, SMALL))
    write(state, os.fspath(path))
    jax.tree.map(np.testing.assert_array_equal, import_checkpoint(path)[1], expected)


def test_of_two_generators_the_average_is_taken_and_named(state, tmp_path, capsys):
    average = state | {"conv_pre.bias": torch.ones(16)}
    _, params = import_checkpoint(save(tmp_path, {"female": state, "ema": average}, SMALL))
    assert (params["stem"]["bias"] == 1).all()
    assert "Using that under 'ema.'" in capsys.readouterr().err


def test_an_optimizers_moments_are_no_generator(state, tmp_path, capsys):
    moments = {key: torch.ones_like(value) for key, value in state.items()}
    _, params = import_checkpoint(save(tmp_path, {"optim_g": {"mu": moments}, "g": state}, SMALL))
    np.testing.assert_array_equal(params["stem"]["bias"], state["conv_pre.bias"])
    assert not capsys.readouterr().err


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_views_of_one_storage_read_as_pytorch_has_them(dtype, zipped, tmp_path):
    whole = torch.randn(4, 5, 6).to(dtype)
    views = {"all": whole, "turned": whole.permute(2, 0, 1), "part": whole[1:, ::2, 3]}
    views |= {"one": whole[1, 2, 3], "none": whole[:0], "parameter": torch.nn.Parameter(whole)}
    torch.save(views, tmp_path / "file", _use_new_zipfile_serialization=zipped)
    safetensors_torch.save_file({"all": whole}, tmp_path / "safe")
    expected = {key: value.detach().float().numpy() for key, value in views.items()}
    np.testing.assert_equal(read_tensors(epath.Path(tmp_path / "file")), expected)
    np.testing.assert_equal(read_tensors(epath.Path(tmp_path / "safe"))["all"], expected["all"])


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_pickled_arrays_read_as_numpy_has_them(protocol, tmp_path):
    x = np.arange(6.0).reshape(2, 3)
    saved = {"a": [x, x.T], "b": (x.astype(">f4"), jnp.array(x)), "step": np.int64(3)}
    (tmp_path / "file").write_bytes(pickle.dumps(saved, protocol))
    expected = {"a.0": x, "a.1": x.T, "b.0": x, "b.1": x}
    np.testing.assert_equal(read_tensors(epath.Path(tmp_path / "file")), expected)


@pytest.mark.parametrize("write", [torch.save, pickle.dump], ids=["torch", "pickle"])
@pytest.mark.parametrize("call", [os.mkdir, Path.touch, open])
def test_no_function_is_called(call, write, tmp_path):
    class Calls:
        def __reduce__(self):
            return call, (tmp_path / "made", *(["w"] if call is open else []))

    with open(tmp_path / "file", "wb") as file:
        write({"x": Calls()}, file)
    with pytest.raises(Refusal, match="holds code"):
        read_tensors(epath.Path(tmp_path / "file"))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
        (b"<!DOCTYPE html><title>Sign in</title>", "not a checkpoint"),
        ((UPSTREAM / "speecht5/model.safetensors").read_bytes()[:-1], "cut short"),
    ],
    ids=["lfs", "html", "safetensors"],
)
def test_a_failed_download_is_named(content, cause, tmp_path):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(Refusal, match=cause):
        open_model(tmp_path / "file")


def test_nsf_hifigan_is_refused_as_that(state, tmp_path):
    source = {"m_source.l_linear.weight": torch.ones(1, 9), "noise_convs.0.bias": torch.ones(8)}
    with pytest.raises(Refusal, match=r"is NSF-HiFiGAN\. This release lacks it"):
        import_checkpoint(save(tmp_path, {"generator": state | source}, SMALL))


def test_waveglow_is_not_called_a_hifigan(tmp_path):
    with pytest.raises(Refusal, match="is WaveGlow"):
        import_checkpoint(save(tmp_path, {"WN.0.cond_layer.bias": torch.ones(8)}))


def test_a_config_may_have_another_name_or_be_given(state, tmp_path, capsys):
    def write(name, config):
        (tmp_path / name).write_text(json.dumps(config), encoding="utf-8-sig")

    path, output = save(tmp_path, state), tmp_path / "model"
    write("config_v1.json", SMALL | {"upsample_initial_channel": 512})
    write("config_v2.json", SMALL)
    write("speakers.json", ["Ada"])
    assert import_checkpoint(path)[0].width == 16
    assert "Using config_v2.json" in capsys.readouterr().err

    write("narrow.yaml", SMALL | {"fmax": 4000})
    with pytest.raises(Refusal, match=r"config_v2\.json, narrow\.yaml each fit.*--config"):
        import_checkpoint(path)
    write("config.json", SMALL)
    assert run(["import", str(path), f"--config={tmp_path}/narrow.yaml", f"--output={output}"]) == 0
    assert open_model(output)[0]["mel"]["max_hz"] == 4000


@pytest.mark.parametrize(
    ("names", "chosen"),
    [
        ("config.json do_00000900 g_00000900 g_00001000 do_00001000", "g_00001000"),
        ("checkpoint-90000steps.pkl checkpoint-100000steps.pkl", "checkpoint-100000steps.pkl"),
        ("pytorch_model.bin model.safetensors ._model.safetensors", "model.safetensors"),
        ("flow.pt hift.pt llm.pt", "hift.pt"),
        ("generator.ckpt discriminator.ckpt counter.ckpt", "generator.ckpt"),
        ("x_generator.pt x_generator_3msteps.pt x_discriminator_optimizer.pt", "x_generator.pt"),
    ],
)
def test_a_folders_checkpoint_is_found(names, chosen):
    assert choose_weights("folder", names.split()) == chosen


def test_a_folder_of_several_models_is_refused():
    with pytest.raises(Refusal, match="Give one, as in folder/generator_v1"):
        choose_weights("folder", ["generator_v1", "generator_v2"])


def test_importing_needs_no_pytorch():
    script = (
        "import sys; from vocoder_tpu.convert.opening import open_model;"
        "list(map(open_model, sys.argv[1:])); assert 'torch' not in sys.modules"
    )
    folders = UPSTREAM / "speecht5", UPSTREAM / "coqui"
    subprocess.run([sys.executable, "-c", script, *folders], cwd=UPSTREAM.parents[2], check=True)

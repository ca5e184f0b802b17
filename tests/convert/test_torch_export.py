import dataclasses
import json
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy
from etils import epath

from tests import recorded, small_models
from tests.convert import torch_models
from tests.convert.torch_models import torch
from tests.small_models import random_mel, random_params
from vocoder_tpu.base.errors import Refusal
from vocoder_tpu.convert.importing import import_checkpoint
from vocoder_tpu.convert.torch_export import export_torch
from vocoder_tpu.inference.vocoder import Vocoder
from vocoder_tpu.models.hift.source import SourceNoise

pytestmark = pytest.mark.filterwarnings("ignore:.*weight_norm.*:FutureWarning")


def with_mel(model, **changes):
    return model.clone(mel_spec=dataclasses.replace(model.mel_spec, **changes))


# Its second kernel exceeds its rate by an odd number, its blocks lack a branch of the
# authors' three, and its mel is scaled.
HIFIGAN = with_mel(small_models.HIFIGAN, bands=80)
WEIGHTS = "model.safetensors"
HIFT = small_models.MODELS["hift_interpolated"]


def export(folder, model, params=None):
    path = epath.Path(folder / "generator.pt")
    export_torch(path, model, params or random_params(model))
    return path


def read(path):
    config = json.loads((path.parent / "config.json").read_text())
    return torch.load(path, weights_only=True), config


@pytest.mark.parametrize(
    "model",
    [HIFIGAN, HIFIGAN.clone(block_depth=1, block_kernels=(3, 5), block_dilations=((1, 2), (2, 6)))],
    ids=["two-conv", "one-conv"],
)
def test_hifigan_runs_in_pytorch_as_our_zero_padded_mode(model, tmp_path):
    params = jax.tree.map(np.copy, random_params(model))
    params["stem"]["kernel"][..., 0] = 0  # A channel with no direction.
    saved, config = read(export(tmp_path, model, params))
    theirs = torch_models.HifiGan(config).requires_grad_(False)
    theirs.load_state_dict(saved["generator"], strict=True)
    ours = Vocoder(model.clone(zero_padded=True), params)
    for mel in (random_mel(frames, 80) for frames in (1, 2, 7)):
        recorded.assert_close(theirs(torch.from_numpy(mel[None]))[0], ours(mel))


@pytest.mark.parametrize(
    ("model", "norm"),
    [
        (HIFT, torch.nn.utils.parametrizations.weight_norm),
        (
            with_mel(small_models.HIFT, sample_rate=22050).clone(upsample_kernels=(10, 4)),
            torch.nn.utils.weight_norm,
        ),
    ],
    ids=["interpolated", "held"],
)
def test_hift_runs_in_pytorch(model, norm, tmp_path):
    saved, config = read(export(tmp_path, model))
    theirs = torch_models.Hift(config, norm).requires_grad_(False)
    theirs.load_state_dict(saved, strict=True)

    @jax.jit
    def ours(mel):
        quiet = SourceNoise(np.zeros((1, mel.shape[1] * 40, 9), "f"), np.zeros((1, 9), "f"))
        inputs = (mel, quiet, np.zeros(1, np.int32), model.slice_edges(mel))
        return model.apply({"params": random_params(model)}, *inputs, method="generate")

    for mel in (random_mel(frames)[None] for frames in (1, 9)):
        audio, f0 = map(np.array, ours(mel)[:2])
        recorded.assert_close(theirs.predict_f0(torch.from_numpy(mel)), f0)
        recorded.assert_close(theirs(torch.from_numpy(mel), torch.from_numpy(f0)), audio)


@pytest.mark.parametrize("depth", [1, 2])
def test_other_band_counts_have_a_class_that_loads_them(depth, tmp_path, capsys):
    model = with_mel(HIFIGAN, bands=128).clone(block_depth=depth)
    saved, config = read(export(tmp_path, model))
    if depth == 1:
        assert "Coqui's HifiganGenerator" in capsys.readouterr().err
        theirs, saved = torch_models.HifiGan(config), saved["generator"]
    else:
        assert "SpeechT5HifiGan" in capsys.readouterr().err
        theirs = torch_models.SpeechT5HifiGan(config)
    theirs.requires_grad_(False).load_state_dict(saved, strict=True)
    mel, ours = random_mel(7, 128), Vocoder(model.clone(zero_padded=True), random_params(model))
    recorded.assert_close(theirs(torch.from_numpy(mel[None]))[0], ours(mel))


def test_speecht5_goes_back_as_transformers_wrote_it(tmp_path):
    original = Path(__file__).parent / "upstream/speecht5"
    saved, config = read(export(tmp_path, *import_checkpoint(epath.Path(original / WEIGHTS))))
    assert saved.keys() == safetensors.numpy.load_file(original / WEIGHTS).keys()
    written = json.loads((original / "config.json").read_text())
    assert all(written[key] == config[key] for key in config.keys() - {"mel", "zero_padded"})
    theirs, expected = torch_models.SpeechT5HifiGan(config), np.load(original / "expected.npz")
    theirs.requires_grad_(False).load_state_dict(saved, strict=True)
    recorded.assert_close(theirs(torch.from_numpy(expected["mel"][None]))[0], expected["audio"])


@pytest.mark.parametrize(
    "model",
    [HIFIGAN, HIFT, with_mel(HIFIGAN, bands=12, scale="htk", std=(2.0,))],
    ids=["hifigan", "hift", "transformers"],
)
def test_import_after_export_makes_the_same_audio(model, tmp_path):
    imported = Vocoder(*import_checkpoint(export(tmp_path, model)))
    assert imported.mel_spec == model.mel_spec
    mel = random_mel(8, model.mel_spec.bands)
    recorded.assert_close(imported(mel), Vocoder(model, random_params(model))(mel))


@pytest.mark.slow
def test_a_published_size_hift_has_cosyvoices_keys_and_needs_no_config(tmp_path):
    model = recorded.MODELS["hift_24k"]
    saved = torch.load(export(tmp_path, model), weights_only=True)
    expected = {
        key.replace("parametrizations.weight.original0", "weight_g").replace(
            "parametrizations.weight.original1", "weight_v"
        ): shape
        for key, (shape, _) in json.loads((recorded.FOLDER / "hift_24k.json").read_text()).items()
    }
    assert {key: list(value.shape) for key, value in saved.items()} == expected
    assert not (tmp_path / "config.json").exists()


def test_a_hift_may_be_described_by_cosyvoices_yaml(tmp_path):
    _, config = read(path := export(tmp_path, HIFT))
    file, expected = tmp_path / "cosyvoice.yaml", with_mel(import_checkpoint(path)[0], max_hz=3000)
    (tmp_path / "config.json").write_text("{}")  # As in CosyVoice's repositories.

    def imported(**changes):
        hift = config["hift"] | {"f0_predictor": config["f0_predictor"]} | changes
        file.write_text(
            f"hift: !new:cosyvoice.HiFTGenerator {json.dumps(hift)}\n"
            f"feat_extractor: !name:mel_spectrogram {json.dumps(config['mel'] | {'fmax': 3000})}"
        )
        return import_checkpoint(path)[0]

    assert imported() == expected
    with pytest.raises(Refusal, match="nsf_alpha"):
        imported(nsf_alpha=0.2)


def test_a_config_in_the_way_is_kept(tmp_path):
    path, config = export(tmp_path, HIFIGAN), tmp_path / "config.json"
    config.write_text(json.dumps(read(path)[1] | {"batch_size": 16}))
    export(tmp_path, HIFIGAN)
    before = path.read_bytes()
    with pytest.raises(Refusal, match="Export into another folder"):
        export_torch(path, with_mel(HIFIGAN, max_hz=3000), random_params(HIFIGAN))
    assert "batch_size" in config.read_text()
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (small_models.MODELS["wavegru"], "no PyTorch code base"),
        (with_mel(HIFIGAN, centered=True), "mel.centered"),
        (with_mel(HIFIGAN, log_base=10.0), "mel.log_base"),
        (with_mel(HIFT, scale="htk"), "mel.scale"),
        (with_mel(HIFIGAN, pad_mode="constant"), "mel.pad_mode"),
        (HIFIGAN.clone(block_depth=1, band_means=(1.0,) * 80), "model.band_means"),
        (HIFIGAN.clone(block_dilations=((1, 2, 3, 4),)), "model.block_dilations"),
        (HIFIGAN.clone(reflection_padded=True), "model.reflection_padded"),
        (HIFT.clone(block_depth=1), "model.block_depth"),
        (HIFT.clone(interpolated_phase=False), "model.interpolated_phase"),
        (with_mel(HIFT, sample_rate=22050), "model.interpolated_phase"),
    ],
)
def test_what_their_code_cannot_express_is_refused(model, cause, tmp_path):
    with pytest.raises(Refusal, match=cause):
        export_torch(epath.Path(tmp_path / "generator.pt"), model, {})
    assert not any(tmp_path.iterdir())

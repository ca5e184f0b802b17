import jax
import numpy as np
import pytest
import yaml
from etils import epath

from tests import recorded
from tests.small_models import VOCOS, random_params
from vocoder_tpu.base.errors import Refusal
from vocoder_tpu.cli.config import load_config
from vocoder_tpu.convert.importing import import_checkpoint
from vocoder_tpu.convert.torch_export import export_torch
from vocoder_tpu.inference.vocoder import Vocoder
from vocoder_tpu.models.description import build_model


def their_config(padding="center"):
    stft = {"n_fft": 1024, "hop_length": 256, "padding": padding}
    sizes = {"input_channels": 100, "dim": 24, "intermediate_dim": 56, "num_layers": 3}
    return {
        "feature_extractor": {
            "class_path": "vocos.feature_extractors.MelSpectrogramFeatures",
            "init_args": {"sample_rate": 24000, "n_mels": 100, **stft},
        },
        "backbone": {"class_path": "vocos.models.VocosBackbone", "init_args": sizes},
        "head": {"class_path": "vocos.heads.ISTFTHead", "init_args": {"dim": 24, **stft}},
    }


def imported(folder, config, lightning=False):
    torch = pytest.importorskip("torch")
    state = {key: torch.tensor(x) for key, x in recorded.tensors("vocos").items()}
    critic = {"multiperioddisc.discriminators.0.conv_post.bias": torch.zeros(1)}
    content = {"epoch": 1, "state_dict": state | critic} if lightning else state
    torch.save(content, folder / "pytorch_model.bin")
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    return import_checkpoint(epath.Path(folder / "pytorch_model.bin"))


@pytest.mark.parametrize(("padding", "variant"), [("center", "24k"), ("same", "24k_same")])
def test_the_mel_and_the_audio_are_those_of_its_own_code(padding, variant, tmp_path):
    model, params = imported(tmp_path, their_config(padding))
    assert model.mel_spec == build_model(load_config(f"vocos:{variant}").to_dict()).mel_spec
    vocoder, case = Vocoder(model, params), recorded.arrays("vocos")
    mel, expected = case[f"mel_{padding}"], case[f"audio_{padding}"][0]
    recorded.assert_close(np.exp(vocoder.mel(case["recording"][0], 24000)), np.exp(mel[0]))
    for audio in vocoder(mel[0]), jax.jit(model.apply)({"params": params}, mel).audio[0]:
        assert len(audio) == mel.shape[1] * 256
        recorded.assert_close(audio[: len(expected)], expected)


def test_a_lightning_checkpoint_and_its_config(tmp_path):
    config = {"seed_everything": 1, "model": {"init_args": their_config()}}
    assert imported(tmp_path, config, lightning=True)[0].depth == 3


@pytest.mark.parametrize(
    ("part", "change", "cause"),
    [
        ("feature_extractor", {"class_path": "vocos.EncodecFeatures"}, "EncodecFeatures, and only"),
        ("feature_extractor", {"init_args": {"f_max": 8000}}, "f_max, from a fork"),
        ("feature_extractor", {"init_args": {"padding": "same"}}, "padding center, and its mel"),
    ],
)
def test_what_is_not_known_is_refused(part, change, cause, tmp_path):
    config = their_config()
    with pytest.raises(Refusal, match=cause):
        imported(tmp_path, config | {part: config[part] | change})


def test_an_export_has_their_keys_and_config_and_folds_the_input_scale(tmp_path):
    torch = pytest.importorskip("torch")
    model, params = imported(tmp_path, their_config())
    model, path = model.clone(mel_mean=-2.0, mel_std=3.0), tmp_path / "out/pytorch_model.bin"
    export_torch(epath.Path(path), model, params)
    assert yaml.safe_load((path.parent / "config.yaml").read_text()) == their_config()
    assert torch.load(path).keys() - recorded.tensors("vocos").keys() == {
        "feature_extractor.mel_spec.spectrogram.window",
        "feature_extractor.mel_spec.mel_scale.fb",
        "head.istft.window",
    }
    mel = recorded.arrays("vocos")["mel_center"][0]
    again = Vocoder(*import_checkpoint(epath.Path(path)))
    recorded.assert_close(again(mel), Vocoder(model, params)(mel))


def test_a_mel_that_their_code_cannot_make_is_not_exported(tmp_path):
    with pytest.raises(Refusal, match=r"no PyTorch form: mel\."):
        export_torch(epath.Path(tmp_path / "pytorch_model.bin"), VOCOS, random_params(VOCOS))

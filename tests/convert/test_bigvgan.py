import json

import jax
import numpy as np
import pytest
from etils import epath

from tests import recorded
from tests.small_models import BIGVGAN, random_mel, random_params
from vocoder_tpu.base.errors import Refusal
from vocoder_tpu.cli.config import load_config
from vocoder_tpu.convert.importing import import_checkpoint
from vocoder_tpu.convert.opening import open_model
from vocoder_tpu.convert.torch_export import export_torch
from vocoder_tpu.inference.vocoder import Vocoder
from vocoder_tpu.kernels.target import lowering_for
from vocoder_tpu.layers.norms import fold_weight_norm
from vocoder_tpu.models.critics.ensemble import build_critics

SHARED = {
    **{"sampling_rate": 24000, "n_fft": 1024, "win_size": 1024, "hop_size": 256},
    **{"num_mels": 100, "fmin": 0, "fmax": None, "upsample_initial_channel": 16},
    **{"upsample_rates": [16, 16], "upsample_kernel_sizes": [32, 32]},
}
CONFIGS = {
    "bigvgan_v2": {
        **{"resblock": "1", "activation": "snakebeta", "snake_logscale": True},
        **{"resblock_kernel_sizes": [3, 7], "resblock_dilation_sizes": [[1, 3], [5]]},
        **{"use_tanh_at_final": False, "use_bias_at_final": False},
    },
    "bigvgan_snake": {
        **{"resblock": "2", "activation": "snake", "snake_logscale": False},
        **{"resblock_kernel_sizes": [5], "resblock_dilation_sizes": [[1, 3]]},
    },
}


def imported(folder, case, more=()):
    torch = pytest.importorskip("torch")
    state = {key: torch.tensor(x) for key, x in (recorded.tensors(case) | dict(more)).items()}
    torch.save({"generator": state}, folder / "bigvgan_generator.pt")
    (folder / "config.json").write_text(json.dumps(SHARED | CONFIGS[case]))
    return import_checkpoint(epath.Path(folder / "bigvgan_generator.pt"))


@pytest.mark.parametrize(("case", "target"), [("bigvgan_v2", "cpu"), ("bigvgan_snake", "tpu")])
def test_the_mel_and_the_audio_are_those_of_its_own_code(case, target, tmp_path):
    (model, params), expected = imported(tmp_path, case), recorded.arrays(case)
    vocoder = Vocoder(model, params)
    np.testing.assert_allclose(
        vocoder.mel(expected["recording"][0], 24000), expected["mel"][0], atol=1e-3
    )
    recorded.assert_close(vocoder(expected["mel"][0]), expected["audio"][0])
    with lowering_for(target):
        as_in_training = jax.jit(model.apply)({"params": params}, expected["mel"]).audio
    recorded.assert_close(as_in_training, expected["audio"])


def test_a_checkpoint_with_another_filter_is_refused(tmp_path):
    filters = {"activation_post.upsample.filter": np.full((1, 1, 12), 1 / 12, "f")}
    with pytest.raises(Refusal, match=r"upsample\.filter has other values"):
        imported(tmp_path, "bigvgan_snake", filters)


@pytest.mark.parametrize("case", CONFIGS)
def test_an_export_has_their_keys_and_comes_back_the_same(case, tmp_path):
    torch = pytest.importorskip("torch")
    (model, params), path = imported(tmp_path, case), tmp_path / "out/bigvgan_generator.pt"
    export_torch(epath.Path(path), model, params)
    keys = torch.load(path)["generator"].keys()
    assert {key for key in keys if not key.endswith(".filter")} == recorded.tensors(case).keys()
    same, again = import_checkpoint(epath.Path(path))
    assert same == model
    jax.tree.map(recorded.assert_close, again, params)


def test_an_odd_kernel_and_a_scaled_input_export_as_the_same_function(tmp_path):
    pytest.importorskip("torch")
    model, path = BIGVGAN.clone(upsample_kernels=(16, 10)), epath.Path(tmp_path / "g_1")
    export_torch(path, model, random_params(model))
    mel = random_mel(5)
    expected = Vocoder(model, random_params(model))(mel)
    recorded.assert_close(Vocoder(*import_checkpoint(path))(mel), expected)


def test_a_model_without_padding_is_not_exported(tmp_path):
    model = BIGVGAN.clone(zero_padded=False)
    with pytest.raises(Refusal, match=r"model\.zero_padded is False"):
        export_torch(epath.Path(tmp_path / "g_1"), model, random_params(BIGVGAN))


@pytest.mark.slow
def test_a_hub_folder_gives_its_critics_for_fine_tuning(tmp_path):
    torch = pytest.importorskip("torch")
    imported(tmp_path, "bigvgan_snake")

    def copies(case, family, count):
        source, first = recorded.tensors(case), f"{family}.discriminators.0."
        return {
            f"discriminators.{i}.{key.removeprefix(first)}": torch.tensor(x)
            for key, x in source.items()
            if key.startswith(first)
            for i in range(count)
        }

    cqt = copies("bigvgan_critics", "cqtd", 3) | {"discriminators.0.resample.kernel": torch.ones(2)}
    content = {"mpd": copies("vocos_critics", "mpd", 5), "mrd": cqt, "steps": 5}
    torch.save(content, tmp_path / "bigvgan_discriminator_optimizer.pt")
    description, state = open_model(tmp_path, more_items=("critics",))
    recipe = load_config("bigvgan").critics.to_dict()
    assert description["critics"] == recipe | {"bigvgan_spectrograms": False}

    alone = build_critics({"cqt_resolutions": ((256, 9, 24),)}, sample_rate=24000)
    expected, params = recorded.arrays("bigvgan_critics"), state["critics"]["params"]["cqt_1"]
    (features,) = jax.jit(alone.apply)(
        fold_weight_norm({"params": {"cqt_0": params}}), expected["real"]
    )
    recorded.assert_close(features[-1].reshape(1, -1), expected["cqtd_scores_0"])

    # As their trainer names them, with periods and hops of the run's own.
    (tmp_path / "bigvgan_generator.pt").rename(tmp_path / "g_00000005")
    (tmp_path / "bigvgan_discriminator_optimizer.pt").rename(tmp_path / "do_00000005")
    own = {"mpd_reshapes": [3, 5, 7, 11, 17], "cqtd_hop_lengths": [1024, 512, 512]}
    (tmp_path / "config.json").write_text(json.dumps(SHARED | CONFIGS["bigvgan_snake"] | own))
    critics = open_model(tmp_path, more_items=("critics",))[0]["critics"]
    assert critics["periods"] == (3, 5, 7, 11, 17)
    assert critics["cqt_resolutions"] == ((1024, 9, 24), (512, 9, 36), (512, 9, 48))

import dataclasses
import json
import os

import jax
import numpy as np
import pytest
from etils import epath

import vocoder_tpu
from tests import recorded
from tests.convert import torch_models
from tests.convert.torch_models import torch
from tests.models.test_hift import Parts
from tests.small_models import random_mel
from vocoder_tpu.audio.mel import MelSpec
from vocoder_tpu.base.errors import Refusal
from vocoder_tpu.convert.commands import import_model
from vocoder_tpu.convert.importing import import_checkpoint
from vocoder_tpu.convert.torch_export import export_torch
from vocoder_tpu.inference.vocoder import Vocoder

pytestmark = pytest.mark.filterwarnings("ignore:.*weight_norm.*:FutureWarning")

SMALL = {
    "resblock": "1",
    "upsample_initial_channel": 16,
    "upsample_rates": [8, 5],
    "upsample_kernel_sizes": [16, 11],
    "resblock_kernel_sizes": [3],
    "resblock_dilation_sizes": [[1, 2, 3, 4]],
    "sampling_rate": 16000,
    "n_fft": 256,
    "win_size": 200,
    "hop_size": 40,
    "num_mels": 20,
    "fmin": 40,
    "fmax": None,
}
V3 = {
    "resblock": "2",
    "upsample_initial_channel": 256,
    "upsample_rates": [8, 8, 4],
    "upsample_kernel_sizes": [16, 16, 8],
    "resblock_kernel_sizes": [3, 5, 7],
    "resblock_dilation_sizes": [[1, 2], [2, 6], [3, 12]],
    "sampling_rate": 22050,
    "n_fft": 1024,
    "win_size": 1024,
    "hop_size": 256,
    "num_mels": 80,
    "fmin": 0,
    "fmax": 8000,
}


def save(folder, content, config=None):
    torch.save(content, folder / "g_1")
    if config is not None:
        (folder / "config.json").write_text(json.dumps(config))
    return epath.Path(folder / "g_1")


def recorded_state(case):
    return {key: torch.from_numpy(value) for key, value in recorded.tensors(case).items()}


def run(model, params, mel):
    return jax.jit(model.apply)({"params": params}, mel).audio


@pytest.fixture
def state():
    torch.manual_seed(0)
    return torch_models.HifiGan(SMALL).state_dict()


def test_the_published_v2_makes_the_authors_audio_edges_included(pretrained, tmp_path):
    import_model(pretrained / "generator_v2", tmp_path)
    expected = np.load(pretrained / "LJ001-0002.npz")
    audio = vocoder_tpu.load(tmp_path)(expected["mel"].squeeze())
    np.testing.assert_allclose(audio, expected["audio"].squeeze(), rtol=0, atol=1e-4)


def test_official_v3(tmp_path):
    path = save(tmp_path, {"generator": recorded_state("official_v3")}, V3)
    (model, params), expected = import_checkpoint(path), recorded.arrays("official_v3")
    assert model == recorded.MODELS["hifigan_v3"].clone(zero_padded=True)
    recorded.assert_close(run(model, params, expected["mel"]), expected["audio"])


@pytest.mark.slow
@pytest.mark.parametrize("case", ["hift_24k", "hift_22k"])
def test_cosyvoice_is_recognised_by_its_keys(case, tmp_path):
    unrelated_config = {} if case == "hift_24k" else None
    model, params = import_checkpoint(save(tmp_path, recorded_state(case), unrelated_config))
    assert model == recorded.MODELS[case]
    expected = recorded.arrays(case)
    probe = Parts(**{f.name: getattr(model, f.name) for f in dataclasses.fields(model)})
    actual = jax.jit(probe.apply, static_argnames="method")(
        {"params": params}, *(expected[name] for name in ("mel", "f0", "source")), method="parts"
    )
    for name, values in actual.items():
        # The recorded source carries the rounding of an unwrapped float32 phase.
        recorded.assert_close(values, expected[name], 3e-4 if name == "source" else 1e-4)


@pytest.mark.parametrize(
    ("resblock", "norm"),
    [("1", torch.nn.utils.parametrizations.weight_norm), ("2", lambda layer: layer)],
    ids=["parametrized", "folded"],
)
def test_any_geometry_and_naming(resblock, norm, tmp_path):
    config, mel = SMALL | {"resblock": resblock}, random_mel(9, 20)[None]
    theirs = torch_models.HifiGan(config, norm).requires_grad_(False)
    for weight in theirs.parameters():  # Gains start equal to the norms, which hides them.
        weight *= 1 + torch.rand_like(weight)
    model, params = import_checkpoint(save(tmp_path, theirs.state_dict(), config))
    assert model.mel_spec == MelSpec(16000, 256, 200, 40, 20, min_hz=40, max_hz=8000)
    recorded.assert_close(run(model, params, mel), theirs(torch.from_numpy(mel)).numpy())


def test_odd_kernels_end_a_clip_as_in_pytorch_and_export_unchanged(tmp_path):
    config, mel = SMALL | {"upsample_kernel_sizes": [15, 10]}, random_mel(9, 20)
    theirs = torch_models.HifiGan(config).requires_grad_(False)
    model, params = import_checkpoint(save(tmp_path, theirs.state_dict(), config))
    expected = theirs(torch.from_numpy(mel[None]))[0, :360].numpy()
    recorded.assert_close(Vocoder(model, params)(mel), expected)
    export_torch(path := epath.Path(tmp_path / "out/g_1"), model, params)
    assert import_checkpoint(path)[0] == model


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_under_a_prefix_beside_critics(dtype, state, tmp_path):
    half = {f"generator.{key}": value.to(dtype) for key, value in state.items()}
    others = {"discriminator.bias": torch.ones(1), "epoch": 3}
    _, params = import_checkpoint(save(tmp_path, half | others, SMALL))
    _, expected = import_checkpoint(save(tmp_path, {k: v.float() for k, v in half.items()}))
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a, b, strict=True), params, expected)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (None, "config.json is missing"),
        ([], "does not describe a generator"),
        ({key: value for key, value in SMALL.items() if key != "fmax"}, "no 'fmax'"),
        (SMALL | {"hop_size": "40"}, "not a whole number"),
        (SMALL | {"hop_size": 50}, "multiply to 40"),
        (SMALL | {"resblock_dilation_sizes": [[1, 3]]}, "needs 3 dilations"),
        (SMALL | {"resblock": "2"}, "missing: resblocks.0.convs.0.*left over: resblocks.0.convs1"),
        (SMALL | {"num_mels": 80}, r"conv_pre.weight is \(16, 20, 7\), not \(16, 80, 7\)"),
    ],
)
def test_a_wrong_config_is_refused(config, cause, state, tmp_path):
    with pytest.raises(Refusal, match=cause) as refusal:
        import_checkpoint(save(tmp_path, {"generator": state}, config))
    assert "trained with" in str(refusal.value)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda state: {"mpd": {"discriminators.0.convs.0.bias": torch.ones(3)}}, "only critics"),
        (lambda state: [1, 2], "no generator that is known"),
        (lambda state: state | {"ups.0.weight_g": state["ups.0.weight_g"] * np.nan}, "NaN.*ups.0"),
        (lambda state: state | {"ups.0.weight_g": torch.ones(3)}, "missing: ups.0.weight"),
        (lambda state: state | {"cond.bias": torch.ones(3)}, "left over: cond.bias"),
        (lambda state: state | {"f0_predictor.classifier.weight": torch.ones(3)}, "not HiFT"),
    ],
)
def test_other_contents_are_refused(change, cause, state, tmp_path):
    with pytest.raises(Refusal, match=cause):
        import_checkpoint(save(tmp_path, change(state), SMALL))


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("kept", [0, 0.1, 0.99])
def test_a_truncated_file_is_refused(kept, zipped, state, tmp_path):
    path = save(tmp_path, state, SMALL)
    torch.save(state, path, _use_new_zipfile_serialization=zipped)
    os.truncate(path, int(kept * os.path.getsize(path)))
    with pytest.raises(Refusal, match="cut short"):
        import_checkpoint(path)


def test_code_in_the_pickle_is_refused_and_does_not_run(state, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(Refusal, match=r"holds code \(posix.mkdir"):
        import_checkpoint(save(tmp_path, {"generator": state, "x": MakesAFolder()}, SMALL))
    assert not (tmp_path / "ran").exists()


def test_a_linked_checkpoint_uses_the_config_beside_the_link(state, tmp_path):
    (tmp_path / "blobs").mkdir()
    save(tmp_path, state, SMALL).rename(tmp_path / "blobs/0")
    (tmp_path / "g_1").symlink_to(tmp_path / "blobs/0")
    import_model(tmp_path / "g_1", tmp_path / "model")
    assert vocoder_tpu.load(tmp_path / "model").sample_rate == 16000

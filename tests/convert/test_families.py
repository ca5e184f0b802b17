"""Each family against checkpoints, mels and audio that its own code made."""

import json
import pickle
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
import yaml
from flax import traverse_util

import vocoder_tpu
from tests import recorded
from vocoder_tpu.audio.mel import log_mel
from vocoder_tpu.audio.mel_formats import DEFINITIONS
from vocoder_tpu.base.errors import Refusal
from vocoder_tpu.cli.main import run
from vocoder_tpu.convert.commands import import_model
from vocoder_tpu.convert.opening import open_model
from vocoder_tpu.models.description import build_model

UPSTREAM = Path(__file__).parent / "upstream"
RECORDING = recorded.arrays("mel_definitions")["audio"]


def copied(case, tmp_path):
    return shutil.copytree(UPSTREAM / case, tmp_path / case)


def model_of(path):
    return build_model(open_model(path)[0])


def edit(file, change):
    """JSON is YAML too."""
    config = yaml.full_load(file.read_text().replace("1e-06", "0"))
    change(config)
    file.write_text(json.dumps(config))


@pytest.mark.parametrize(
    "case", ["speecht5", "audioldm", "speechbrain", "parallel_wavegan", "coqui", "hifigan_tpu"]
)
def test_its_own_mel_and_audio(case, tmp_path, capsys):
    assert run(["import", str(UPSTREAM / case), f"--output={tmp_path}"]) == 0
    assert (f"those of {case} mels" in capsys.readouterr().err) == (
        case in ("speecht5", "audioldm")
    )
    vocoder, expected = vocoder_tpu.load(tmp_path), np.load(UPSTREAM / case / "expected.npz")
    clip = RECORDING[: 4096 if case == "speechbrain" else 3072]
    recorded.assert_close(vocoder.mel(clip, vocoder.sample_rate), expected["mel"], 3e-4)
    samples = len(expected["mel"]) * vocoder.hop_length  # AudioLDM's code makes a few more.
    recorded.assert_close(vocoder(expected["mel"]), expected["audio"][:samples])


@pytest.mark.parametrize("case", ["audioldm", "speechbrain"])
def test_a_stream_has_the_same_ends(case):
    vocoder, expected = vocoder_tpu.load(UPSTREAM / case), np.load(UPSTREAM / case / "expected.npz")
    audio = np.concatenate(list(vocoder.stream(expected["mel"][:, None])))
    recorded.assert_close(audio, expected["audio"][: len(expected["mel"]) * vocoder.hop_length])


COQUI_AUDIO = {
    "ln": {"log_func": "np.log", "spec_gain": 1, "signal_norm": False, "mel_fmax": 8000},
    "zero_to_one": {"symmetric_norm": False, "max_norm": 1.0, "stft_pad_mode": "constant"}
    | {"ref_level_db": 30, "min_level_db": -90},
    "unclipped": {"clip_norm": False, "mel_fmin": 50},
    "statistics": {"stats_path": "/home/trainer/scale_stats.npy"},
}


@pytest.mark.parametrize("name", COQUI_AUDIO)
def test_coquis_other_mels(name, tmp_path):
    folder = copied("coqui", tmp_path)
    edit(folder / "config.json", lambda config: config["audio"].update(COQUI_AUDIO[name]))
    mel = log_mel(RECORDING[:3072], model_of(folder).mel_spec)
    recorded.assert_close(mel, np.load(folder / "other_mels.npz")[name], 3e-4)


def test_coquis_config_may_have_comments(tmp_path):
    file = copied("coqui", tmp_path) / "config.json"
    opening = '{ // The "audio" is below.\n "url": "tcp://localhost", // "\n'
    file.write_text(file.read_text().replace("{", opening, 1), "utf-8-sig", newline="\r\n")
    assert model_of(file.parent) == model_of(UPSTREAM / "coqui")


def test_parallel_wavegans_statistics_are_needed_and_may_be_numpys(tmp_path):
    folder = copied("parallel_wavegan", tmp_path)
    model = model_of(folder)
    edit(folder / "config.yml", lambda config: config.update(format="npy"))
    with pytest.raises(Refusal, match=r"standardized by stats\.npy"):
        model_of(folder)
    np.save(folder / "stats.npy", np.float32([model.mel_spec.mean, model.mel_spec.std]))
    assert model_of(folder) == model


@pytest.mark.parametrize(
    ("file", "section", "change", "cause"),
    [
        ("coqui/config.json", "audio", {"preemphasis": 0.97}, "pre-emphasized"),
        ("speecht5/config.json", None, {"leaky_relu_slope": 0.2}, "leaky_relu_slope"),
        ("speecht5/config.json", None, {"sampling_rate": 22050}, "--mel_format"),
        ("speecht5/config.json", None, {"normalize_before": False}, "--mel_format"),
        ("parallel_wavegan/config.yml", None, {"window": "hamming"}, "window"),
        ("parallel_wavegan/config.yml", "generator_params", {"use_causal_conv": True}, "causal"),
    ],
)
def test_what_the_weights_would_hide_is_refused(file, section, change, cause, tmp_path):
    folder = copied(Path(file).parent, tmp_path)
    edit(tmp_path / file, lambda config: config.get(section, config).update(change))
    with pytest.raises(Refusal, match=cause):
        model_of(folder)


def test_a_mel_that_the_config_omits_must_be_given(tmp_path):
    file, output = copied("speechbrain", tmp_path) / "hyperparams.yaml", tmp_path / "model"
    file.write_text(file.read_text().replace("mel_spectrogram", "unrelated"))
    with pytest.raises(Refusal, match=r"--mel_format.*speechbrain_16k \(16000 Hz\)"):
        import_model(file.parent, output)
    assert run(["import", str(file.parent), f"--output={output}", "--mel_format=speechbrain"]) == 0
    assert model_of(output).mel_spec == DEFINITIONS["speechbrain"]

    (tmp_path / "mel.json").write_text('{"sample_rate": 24000, "std": [2.0]}')
    import_model(file.parent, output, mel_format=str(tmp_path / "mel.json"))
    assert (model_of(output).mel_spec.sample_rate, model_of(output).mel_spec.std) == (24000, (2,))
    for case, name, cause in [
        (file.parent, "speechbrian", "is none of hifigan"),
        (UPSTREAM / "coqui", "hifigan", "comes with its mel definition"),
        (UPSTREAM / "speecht5", "hifigan", "rate is 16000 Hz"),
    ]:
        with pytest.raises(Refusal, match=cause):
            import_model(case, output, mel_format=name)


def test_no_yaml_tag_or_python_config_is_run(tmp_path):
    made = tmp_path / "made"
    file = copied("speechbrain", tmp_path) / "hyperparams.yaml"
    tags = f"a: !apply:os.mkdir [{made}]\nb: !!python/object/apply:os.mkdir [{made}]\n"
    file.write_text(tags + file.read_text())
    assert model_of(file.parent).width == 8
    file = copied("hifigan_tpu", tmp_path) / "config.py"
    file.write_text(f"import os\nos.mkdir({str(made)!r})\n{file.read_text()}")
    with pytest.raises(Refusal, match="Line 2 is code"):
        model_of(file.parent)
    assert not made.exists()


def test_wavegru_has_the_weights_that_match_its_recorded_logits(tmp_path):
    """models/test_wavegru.py holds `recorded.wavegru_params` to the logits."""
    config = {"sample_rate": 24000, "window_length": 50.0, "hop_length": 12.5, "n_fft": 2048}
    config |= {"mel_min": 1e-5, "mel_dim": 80, "embed_dim": 32, "rnn_dim": 512}
    (tmp_path / "config.yaml").write_text(yaml.dump(config | {"upsample_factors": [5, 4, 3, 5]}))
    net = {k: x for k, x in recorded.tensors("wavegru").items() if "pruner" not in k}

    def opened(more):
        saved = {"step": 5, "net_state_dict": traverse_util.unflatten_dict(net | more, sep=".")}
        (tmp_path / "wavegru_0000005.ckpt").write_bytes(pickle.dumps(saved))
        return open_model(tmp_path)

    description, state = opened({"o1_pruner.mask": np.ones((4, 4), bool)})
    assert build_model(description) == recorded.MODELS["wavegru"]
    jax.tree.map(np.testing.assert_array_equal, state["model"], recorded.wavegru_params())
    with pytest.raises(Refusal, match="without pre-emphasis"):
        opened({})

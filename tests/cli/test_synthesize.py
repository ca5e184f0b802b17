import dataclasses
import json
import os

import numpy as np
import pytest
import soundfile
from etils import epath

import vocoder_tpu
from tests.jobs import command, refusal
from tests.small_models import HIFIGAN, HIFT, MEL, random_mel, random_params
from tests.speech import RATE, sample, write
from vocoder_tpu.audio.mel import MelSpec, log_mel
from vocoder_tpu.audio.mel_formats import DEFINITIONS
from vocoder_tpu.cli.main import run
from vocoder_tpu.datasets.holdout import split_corpus
from vocoder_tpu.datasets.prepare import DataRequest, prepare
from vocoder_tpu.formats.model_folder import write_model_folder


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    write_model_folder(epath.Path(folder), HIFIGAN, random_params(HIFIGAN))
    return folder


@pytest.fixture
def synthesize(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return "synthesize", f"--model={model}", "--output=out"


def assert_holds(path, audio, tolerance=1e-4):
    written, rate = soundfile.read(path)
    assert rate == MEL.sample_rate
    np.testing.assert_allclose(written, audio, atol=tolerance)


def test_every_layout_and_precision_gives_the_same_audio(synthesize, model):
    mel = random_mel(30).astype(np.float16)
    forms = {"a": mel, "b": mel.T.astype(float), "c": mel.T[None].astype(">f4"), "d": mel[None]}
    for name, form in (forms | {"one": mel[:1]}).items():
        np.save(name, form)
    assert command(*synthesize, "one.npy", *(f"{name}.npy" for name in forms)) == 0
    for name in forms:
        assert_holds(f"out/{name}.wav", vocoder_tpu.load(model)(mel))
    assert soundfile.info("out/one.wav").frames == MEL.hop_length


def test_an_archive_and_a_named_format_give_the_same_audio(synthesize, model):
    mel = random_mel(30)
    np.savez("a", anything=mel.T / np.log(10))
    assert command(*synthesize, "a.npz", "--mel_format=log10") == 0
    assert_holds("out/a.wav", vocoder_tpu.load(model)(mel))


@pytest.mark.slow
def test_semitones_move_the_predicted_pitch(synthesize, tmp_path, capsys):
    np.save("a", mel := random_mel(30))
    assert "takes no semitones. These do: " in refusal(
        capsys, *synthesize, "--semitones=2", "a.npy"
    )
    assert not os.path.exists("out")
    write_model_folder(epath.Path(tmp_path / "hift"), HIFT, random_params(HIFT))
    assert command("synthesize", "--model=hift", "--output=out", "--semitones=-12", "a.npy") == 0
    vocoder = vocoder_tpu.load("hift")
    f0 = vocoder.pitch(mel)
    assert_holds("out/a.wav", vocoder(mel, f0=np.where(f0 > 10, f0 / 2, f0)))
    assert np.abs(soundfile.read("out/a.wav")[0] - vocoder(mel)).max() > 1e-3


class Code:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.slow
def test_a_tensor_is_read_and_no_code_in_a_file_runs(synthesize, model, capsys):
    torch = pytest.importorskip("torch")
    torch.save(torch.tensor(random_mel(30).T[None], requires_grad=True), "a.pt")
    assert command(*synthesize, "a.pt") == 0
    assert_holds("out/a.wav", vocoder_tpu.load(model)(random_mel(30)))
    torch.save(Code(), "code.pt")
    np.savez("code.npz", np.array(Code()))
    for name in ("code.pt", "code.npz"):
        assert "pickled" in refusal(capsys, *synthesize, name)
    assert not os.path.exists("ran")


def test_the_longest_names_get_their_outputs(synthesize, tmp_path):
    for name in ("a/" + "é" * 123, "a/" + "x" * 251, "b/" + "x" * 251):
        write(tmp_path / f"in/{name}.wav", sample(1, 0.1))
    np.save("in/features.npy", np.zeros((830, 143)))
    assert command(*synthesize, "in") == 0
    assert sorted(os.listdir("out")) == [
        f"{s}.wav" for s in ("x" * 249 + "-2", "x" * 251, "é" * 123)
    ]


@pytest.mark.parametrize(
    "arguments",
    [
        "prepare --config=hifigan:tiny --mels=a --mels b",
        "train --config=hifigan:tiny --config.seed=1 --config.seed 2",
        "train --config=hifigan:tiny --num_processes=1 --num_processes=2",
        "synthesize --model=a --model=b --output=c d",
    ],
)
def test_a_flag_given_twice_is_refused(arguments, capsys):
    assert run(arguments.split()) == 2
    assert "is given twice" in capsys.readouterr().err


@pytest.mark.slow
def test_held_out_scores_what_training_holds_out_whatever_lies_beside_it(model, tmp_path):
    for number in range(1, 4):
        write(tmp_path / f"in/{number}.wav", sample(number))
    (span,) = split_corpus(prepare(DataRequest(str(tmp_path / "in")), MEL, f0=False))[1]
    np.save(tmp_path / "in/1.npy", random_mel(9))
    flags = f"--model={model}", f"--data={tmp_path}/in", f"--output={tmp_path}/out"
    assert command("evaluate", *flags, "--held_out") == 0
    (clip,) = json.loads((tmp_path / "out/report.json").read_text())["clips"]
    assert clip["name"] == f"{span.clip + 1}.wav"
    assert clip["seconds"] == (span.stop - span.start) * MEL.hop_length / MEL.sample_rate


@pytest.mark.slow
def test_a_model_trains_on_another_definition_and_takes_its_mels(tmp_path):
    write(tmp_path / "in/a.wav", sample(1, 2))
    coqui = DEFINITIONS["coqui"]
    flags = [f"--config.mel.{name}={value}" for name, value in dataclasses.asdict(coqui).items()]
    flags += [f"--data={tmp_path}/in", f"--workdir={tmp_path}/run", "--config.num_steps=1"]
    assert command("train", "--config=hifigan:tiny", *flags) == 0
    vocoder, mel = vocoder_tpu.load(tmp_path / "run"), log_mel(sample(2, 2), coqui)
    assert vocoder.mel_spec == coqui
    assert np.isfinite(vocoder(mel)).all()
    with pytest.raises(ValueError, match="another kind"):
        vocoder(log_mel(sample(2, 2), MelSpec()))


def test_a_square_mel_follows_its_neighbours_or_the_flag(synthesize, model, capsys):
    mel = random_mel(MEL.bands)
    np.save("square", mel.T)
    np.save("other", random_mel(5).T)
    assert "--mel_layout" in refusal(capsys, *synthesize, "square.npy")
    for settles in ("other.npy", "--mel_layout=bands_first"):
        assert command(*synthesize, "square.npy", settles) == 0
        assert_holds("out/square.wav", vocoder_tpu.load(model)(mel))


@pytest.mark.parametrize(
    ("mel", "message"),
    [
        (random_mel(9, bands=100), "takes 12 bands"),
        (random_mel(9) * np.nan, "NaN"),
        (random_mel(0), "no frames"),
        (np.array({"mel": 1}), "pickled"),
        (random_mel(9) * 8.686, "natural log of 12 Slaney bands"),
    ],
)
def test_a_bad_mel_is_refused_before_anything_is_written(
    synthesize, tmp_path, capsys, mel, message
):
    np.save("bad", mel)
    np.save("good", random_mel(3))
    told = refusal(capsys, *synthesize, "good.npy", "bad.npy")
    assert told.startswith("bad.npy") and message in told
    assert not (tmp_path / "out").exists()


def test_outputs_overwrite_neither_each_other_nor_an_input(synthesize, model, tmp_path, capsys):
    clips = {"a/x.wav": sample(1, 0.1), "b/x.wav": sample(2, 0.2), "b/x-2.wav": sample(3, 0.3)}
    for name, audio in clips.items():
        write(tmp_path / "in" / name, audio)
    (tmp_path / "in/empty.wav").touch()
    assert command(*synthesize, "in", "in/a/x.wav") == 0
    assert "empty.wav (it is empty" in capsys.readouterr().err
    vocoder = vocoder_tpu.load(model)
    for output, audio in zip(["x", "x-3", "x-2"], clips.values()):
        assert_holds(f"out/{output}.wav", vocoder(vocoder.mel(audio, RATE)))
    assert len(list((tmp_path / "out").iterdir())) == 3
    assert "overwrite the input" in refusal(capsys, *synthesize, "out/x.wav")


def test_the_published_v2_scores_as_in_its_authors_code(pretrained, speech, tmp_path):
    pytest.importorskip("torch")
    pytest.importorskip("pesq")
    assert command("import", pretrained / "generator_v2", f"--output={tmp_path}/v2") == 0
    assert (
        command(
            "evaluate", f"--model={tmp_path}/v2", f"--data={speech}/test", f"--output={tmp_path}"
        )
        == 0
    )
    mean = json.loads((tmp_path / "report.json").read_text())["mean"]
    np.testing.assert_allclose(
        [mean[k] for k in ("mel_l1", "pesq", "stoi")], [0.327, 3.04, 0.962], 0.02
    )

"""Loading from a workdir in which training is saving and deleting checkpoints."""

import json
import shutil

import pytest
from etils import epath

import vocoder_tpu
from tests.jobs import command
from vocoder_tpu.base.errors import Refusal
from vocoder_tpu.convert.opening import open_model
from vocoder_tpu.formats import checkpoints


@pytest.fixture
def steps(stored, monkeypatch):
    """The checkpoints folder of a workdir with steps 20 and 30."""
    folder = stored / "hifigan/workdir/checkpoints"
    shutil.copytree(folder / "20", folder / "30")
    monkeypatch.setattr(checkpoints, "DELETING_SECONDS", 0)
    return folder


def refusal(model):
    with pytest.raises(Refusal) as raised:
        vocoder_tpu.load(model)
    return str(raised.value).replace(str(model.parent.parent), "WORKDIR")


def test_a_deleted_checkpoint_is_not_called_damaged(steps):
    message = refusal(steps / "10")
    assert "no checkpoint at step 10" in message and "30, 20" in message
    assert "damaged" not in message


def test_nor_is_one_that_is_half_deleted(steps, monkeypatch):
    shutil.rmtree(steps / "20/model")
    assert "damaged" in refusal(steps / "20")
    monkeypatch.setattr(checkpoints.time, "sleep", lambda _: shutil.rmtree(steps / "20"))
    assert refusal(steps / "20").endswith("the steps that it has: 30.")


def test_a_load_follows_training_to_a_later_checkpoint(steps, monkeypatch, capsys):
    def read_after_training_moves_on(folder, placement):
        if folder.parent.name == "30":
            (steps / "30").rename(steps / "40")
        return read_item(folder, placement)

    read_item = checkpoints.read_item
    monkeypatch.setattr(checkpoints, "read_item", read_after_training_moves_on)
    assert checkpoints.read_latest(epath.Path(steps.parent), ["model"])[0] == 40
    assert "clearly" not in capsys.readouterr().err


def test_a_description_names_its_model_and_step(steps):
    for model, step in [(steps.parent, 30), (steps / "20", 20), (steps / "../../model", None)]:
        assert open_model(model)[0]["origin"] == {"model": str(model), "step": step}


def give_scores(folder, dnsmos, mel_l1, measured_on="some clips"):
    (folder / "scores").mkdir(exist_ok=True)
    scores = {"measured_on": measured_on, "values": {"dnsmos": dnsmos, "mel_l1": mel_l1}}
    (folder / "scores/metadata").write_text(json.dumps(scores))


def best(steps):
    return open_model(steps / "best")[0]["origin"]["step"]


def test_the_best_of_a_version_1_run_has_the_lowest_loss(steps, capsys):
    (steps / "30/metrics/metrics").write_text('{"loss": 5.0}')
    assert best(steps) == 20 and "clearly" not in capsys.readouterr().err
    vocoder_tpu.load(steps.parent)
    assert "is clearly better than step 30 (held-out loss 5.000)" in capsys.readouterr().err


def test_opinion_chooses_the_best_and_the_mel_error_settles_a_tie(steps):
    give_scores(steps / "20", dnsmos=3.2, mel_l1=0.30)
    give_scores(steps / "30", dnsmos=3.5, mel_l1=0.36)
    assert best(steps) == 30
    give_scores(steps / "30", dnsmos=3.2, mel_l1=0.36)
    assert best(steps) == 20


def test_unlike_scores_are_never_compared(steps, capsys):
    give_scores(steps / "30", dnsmos=1.0, mel_l1=9.0)
    assert best(steps) == 30
    give_scores(steps / "20", dnsmos=5.0, mel_l1=0.0, measured_on="other clips")
    assert best(steps) == 30 and "clearly" not in capsys.readouterr().err


def test_with_no_scores_there_is_no_best(steps):
    for step in ("20", "30"):
        shutil.rmtree(steps / step / "metrics")
    assert "has been scored yet" in refusal(steps / "best")


def test_a_command_says_which_step_it_used_and_when_one_is_clearly_better(steps, tmp_path, capsys):
    def export(model):
        assert command("export", f"--model={model}", "--format=safetensors", output) == 0
        return capsys.readouterr().err

    output = f"--output={tmp_path / 'out'}"
    give_scores(steps / "20", dnsmos=3.5, mel_l1=0.3)
    give_scores(steps / "30", dnsmos=3.45, mel_l1=0.3)
    told = export(steps.parent)
    assert f"Using step 30 of {steps.parent}, the latest." in told and "better" not in told

    give_scores(steps / "30", dnsmos=3.45, mel_l1=0.9)
    shutil.copytree(steps / "20", steps / "35", ignore=shutil.ignore_patterns("scores", "metrics"))
    told = export(steps.parent)
    assert "Using step 35" in told and f"give {steps}/best" in told
    assert "Step 20 (DNSMOS 3.50, mel error 0.300) is clearly better than step 30" in told
    told = export(steps / "best")
    assert "Using step 20" in told and "better" not in told

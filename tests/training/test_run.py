"""Whole runs, in this process, on eight devices."""

import json
import os
import shutil
import threading
import time
import types

import jax
import numpy as np
import pytest
from etils import epath
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

import vocoder_tpu
from tests.jobs import assert_same_run, command, logged, refusal, saved_steps
from tests.speech import RATE, sample, write
from tests.tiny import sharded_task
from vocoder_tpu.base.progress import PROGRESS
from vocoder_tpu.formats.checkpoints import read_checkpoint
from vocoder_tpu.formats.scores import Scores, best_step, read_scores
from vocoder_tpu.layers.norms import fold_weight_norm
from vocoder_tpu.training import loop, resuming, save_clock, saving
from vocoder_tpu.training.listening import Listener

pytestmark = pytest.mark.slow
WAVEGRU = ("train", "--config=wavegru:tiny")
score = Listener.score


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """Gives the workdir of a finished tiny run."""
    root = tmp_path_factory.mktemp("finished")

    def workdir(name):
        if not (root / name).exists():
            assert command("train", f"--config={name}:tiny", f"--workdir={root / name}") == 0
        return root / name

    return workdir


@pytest.fixture
def workdir(finished, tmp_path):
    return shutil.copytree(finished("wavegru"), tmp_path / "run")


def dashboard(workdir):
    steps = {}
    for path in sorted(workdir.glob("events.out.tfevents.*")):
        for event in LegacyEventFileLoader(str(path)).Load():
            for value in event.summary.value:
                steps.setdefault(value.tag, []).append(event.step)
    return {tag: sorted(found) for tag, found in steps.items()}


def contents(folder):
    return {
        path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }


@pytest.mark.parametrize(
    ("name", "last_loss", "items"),
    [
        ("hifigan", "loss/critics", {"critics", "critics_optimizer"}),
        ("hift", "loss/relativistic", {"critics", "critics_optimizer"}),
        ("wavegru", "sparsity", {"masks"}),
    ],
)
def test_a_run_reports_saves_and_loads(finished, name, last_loss, items):
    workdir = finished(name)
    lines, shown = logged(workdir), dashboard(workdir)
    assert [line["step"] for line in lines] == [5, 10, 15, 20]
    assert {last_loss, "steps_per_sec", "learning_rate", "eval/loss", "eval/mel_l1"} <= {*lines[-1]}
    assert lines[-1]["eval/loss"] < lines[1]["eval/loss"]
    assert shown["learning_rate"] == [5, 10, 15, 20]
    assert shown["generated/0"] == shown["mel_0/generated"] == shown["eval/dnsmos"] == [0, 10, 20]
    first = logged(workdir, 0)[0]
    assert first["step"] == 0 and lines[-1]["eval/loss"] < first["eval/loss"]
    assert 1 < first["eval/dnsmos"] < 3.5 and "eval/dnsmos" not in lines[0]
    assert items | {"model", "model_optimizer"} < {*os.listdir(workdir / "checkpoints/20")}
    (launch,) = json.loads((workdir / "run.json").read_text())["launches"]
    assert (launch["mesh"], launch["versions"]["jax"]) == ({"data": 8, "model": 1}, jax.__version__)
    assert launch["config"]["batch_size"] == 8

    vocoder = vocoder_tpu.load(workdir)
    mel = vocoder.mel(sample(seconds=0.05), RATE)
    audio = vocoder(mel)
    assert audio.shape == (len(mel) * vocoder.hop_length,)
    assert np.std(audio - vocoder_tpu.load(workdir / "checkpoints/10")(mel)) > 0


def test_the_same_command_after_the_end_changes_nothing(workdir, capsys):
    before = contents(workdir)
    assert command(*WAVEGRU, f"--workdir={workdir}") == 0
    assert "is done" in capsys.readouterr().err
    assert contents(workdir) == before


def shorten(path):
    os.truncate(path, path.stat().st_size // 2)


def flip_bits(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def largest_file(folder):
    return max((p for p in folder.rglob("*") if p.is_file()), key=lambda p: p.stat().st_size)


@pytest.mark.parametrize(
    "damage",
    [
        lambda step: shorten(largest_file(step / "model")),
        lambda step: flip_bits(largest_file(step / "model_optimizer")),
        lambda step: shutil.rmtree(step / "masks"),
        lambda step: shorten(step / "_CHECKPOINT_METADATA"),
        lambda step: step.rename(step.with_suffix(".orbax-checkpoint-tmp")),
    ],
    ids=["shortened", "one bit", "missing item", "metadata", "unfinished"],
)
def test_a_bad_latest_checkpoint_is_kept_and_the_one_before_resumed(
    workdir, finished, damage, capsys
):
    damage(workdir / "checkpoints/20")
    damaged = contents(next((workdir / "checkpoints").glob("20*")))
    assert command(*WAVEGRU, f"--workdir={workdir}") == 0
    assert "damaged or unfinished" in (told := capsys.readouterr().err)
    assert "Resuming at step 10" in told
    assert contents(next((workdir / "unreadable").iterdir())) == damaged
    assert_same_run(workdir, finished("wavegru"))
    assert dashboard(workdir) == dashboard(finished("wavegru"))


def test_with_no_whole_checkpoint_nothing_is_touched(workdir, capsys):
    for step in (10, 20):
        shorten(largest_file(workdir / f"checkpoints/{step}/model"))
    before = contents(workdir)
    assert "no recent checkpoint that can be read" in refusal(
        capsys, *WAVEGRU, f"--workdir={workdir}"
    )
    assert contents(workdir) == before


def test_another_model_mel_or_corpus_is_refused(workdir, tmp_path, finished, capsys):
    write(tmp_path / "other/a.wav", sample(seconds=1))
    before = contents(workdir)
    for change, named in [
        ("--config=hifigan:tiny", "model.kind: wavegru vs hifigan"),
        ("--config.model.rnn_dim=48", "model.rnn_dim: 32 vs 48"),
        ("--config.mel.max_hz=8000", "mel.max_hz: 12000.0 vs 8000.0"),
        (f"--data={tmp_path / 'other'}", "corpus.recordings: 11 vs 1"),
        (f"--init_from={finished('wavegru')}", "init_from"),
    ]:
        assert named in refusal(capsys, *WAVEGRU, f"--workdir={workdir}", change)
    assert contents(workdir) == before


def score_as(monkeypatch, *opinions, measured_on=None):
    def scripted(self, outputs):
        real = score(self, outputs)
        return Scores(measured_on or real.measured_on, real.values | {"dnsmos": next(opinions)})

    opinions = iter(opinions)
    monkeypatch.setattr(Listener, "score", scripted)


def test_the_latest_checkpoints_and_the_best_are_kept_across_restarts(workdir, monkeypatch, capsys):
    score_as(monkeypatch, 4.0, 4.9, 4.5, *[4.0] * 5)
    often = ("--config.checkpoint_every=1", "--config.eval_every=2", "--config.keep_checkpoints=2")
    for steps in (25, 28):
        assert command(*WAVEGRU, f"--workdir={workdir}", *often, f"--config.num_steps={steps}") == 0
    assert saved_steps(workdir) == [22, 27, 28]
    ending = capsys.readouterr().err.rpartition("Done at step 28")[2]
    at_first = logged(workdir, 0)[0]["eval/dnsmos"]
    assert "best is step 22, with DNSMOS 4.90" in ending
    assert f"Step 0 had DNSMOS {at_first:.2f}" in ending
    assert "is clearly better than step 28 (DNSMOS 4.00" in ending


def test_a_fine_tune_that_only_got_worse_says_so(finished, tmp_path, monkeypatch, capsys):
    source = f"--init_from={finished('wavegru')}/checkpoints/best"
    score_as(monkeypatch, 4.0, 3.0, 3.0)
    for steps in (2, 3):
        capsys.readouterr()
        tune = (*WAVEGRU, source, f"--workdir={tmp_path}", f"--config.num_steps={steps}")
        assert command(*tune) == 0
        told = capsys.readouterr().err
        assert "The model that the run began with (DNSMOS 4.00" in told
        assert f"of {finished('wavegru')}, the best." in told
        assert told.count("Held-out speech at step 0") == (steps == 2)


def test_training_goes_on_while_speech_is_scored_and_the_checkpoint_waits(workdir, monkeypatch):
    def slow_score(self, outputs):
        if not seen:
            seen.append(stepped_on.wait(60))
            seen.append((workdir / "checkpoints/22").exists())
        return score(self, outputs)

    def after_step(self, step, *rest):
        if step == 30:
            time.sleep(1)  # Time for the rest of checkpoint 22 to be written.
            stepped_on.set()
        real_after_step(self, step, *rest)

    seen, stepped_on, real_after_step = [], threading.Event(), loop.Loop._after_step
    monkeypatch.setattr(loop, "listens_in_background", lambda: True)
    monkeypatch.setattr(Listener, "score", slow_score)
    monkeypatch.setattr(loop.Loop, "_after_step", after_step)
    every = ("--config.eval_every=22", "--config.checkpoint_every=22", "--config.num_steps=31")
    assert command(*WAVEGRU, f"--workdir={workdir}", *every) == 0
    assert seen == [True, False]
    assert [line["step"] for line in logged(workdir)][4:] == [22, 25, 30, 31]
    stored = read_scores(epath.Path(workdir))[22].values
    assert stored == {name: logged(workdir)[4][f"eval/{name}"] for name in ("dnsmos", "mel_l1")}


def test_on_a_cpu_training_waits_for_the_scores(workdir, monkeypatch):
    def slow_score(self, outputs):
        time.sleep(0.5)
        activities.append(PROGRESS.activity)
        return score(self, outputs)

    activities = []
    monkeypatch.setattr(Listener, "score", slow_score)
    more = ("--config.eval_every=22", "--config.num_steps=24")
    assert command(*WAVEGRU, f"--workdir={workdir}", *more) == 0
    assert activities == ["evaluating step 22", "evaluating step 24"]


def test_a_failure_to_score_ends_the_job_and_costs_no_checkpoint(workdir, monkeypatch):
    monkeypatch.setattr(Listener, "score", lambda *_: time.sleep(1) or 1 / 0)
    with pytest.raises(ZeroDivisionError):
        command(*WAVEGRU, f"--workdir={workdir}", "--config.num_steps=21")
    assert read_checkpoint(epath.Path(workdir), 21)["progress"]["step"] == 21


def test_the_held_out_loss_does_not_depend_on_the_batch_or_the_seed(workdir):
    frozen = ("--config.optimizer.learning_rate=1e-20", "--config.num_steps=21")
    others = ("--config.batch_size=16", "--config.seed=1")
    assert command(*WAVEGRU, f"--workdir={workdir}", *frozen, *others) == 0
    before, after = (line["eval/loss"] for line in logged(workdir)[-2:])
    assert after == pytest.approx(before, 1e-6)


def test_scores_of_other_clips_do_not_displace_the_best(workdir, monkeypatch):
    best = best_step(read_scores(epath.Path(workdir)))
    score_as(monkeypatch, 5.0, 4.0, 4.0, measured_on="other clips")
    often = ("--config.checkpoint_every=1", "--config.keep_checkpoints=1")
    assert command(*WAVEGRU, f"--workdir={workdir}", *often, "--config.num_steps=23") == 0
    assert saved_steps(workdir) == [best, 21, 23]


def test_saves_by_the_clock_compete_to_be_the_best(workdir, monkeypatch):
    score_as(monkeypatch, 3.0, 5.0, 4.0, 2.0, 1.0)
    timed = ("--config.checkpoint_every=0", "--config.checkpoint_minutes=1e-9")
    more = ("--config.keep_checkpoints=1", "--config.num_steps=25")
    assert command(*WAVEGRU, f"--workdir={workdir}", *timed, *more) == 0
    assert saved_steps(workdir) == [22, 25]


def test_the_time_that_a_save_takes_brings_the_next_no_nearer(workdir, monkeypatch):
    now, save = [0], saving.Saver.save

    def ten_seconds_later():
        now[0] += 10
        return now[0]

    def slowly(*arguments):
        now[0] += 1000
        save(*arguments)

    monkeypatch.setattr(save_clock, "time", types.SimpleNamespace(monotonic=ten_seconds_later))
    monkeypatch.setattr(saving.Saver, "save", slowly)
    timed = ("--config.checkpoint_every=0", "--config.checkpoint_minutes=0.5")
    more = ("--config.keep_checkpoints=9", "--config.num_steps=27")
    assert command(*WAVEGRU, f"--workdir={workdir}", *timed, *more) == 0
    assert saved_steps(workdir) == [10, 20, 23, 26, 27]


def test_damaged_records_do_not_stop_a_resume(workdir, capsys):
    _, first, _, third, fourth = (workdir / "metrics.jsonl").read_bytes().splitlines(True)
    damaged = [b'{"step": 1\xff\0}\n', b"[]\n", b'{"step": null}\n', b"{}\n"]
    (workdir / "metrics.jsonl").write_bytes(b"".join([first, *damaged, third, fourth, b'{"st']))
    shorten(workdir / "checkpoints/10/scores/metadata")
    assert command(*WAVEGRU, f"--workdir={workdir}", "--config.num_steps=21") == 0
    assert [line["step"] for line in logged(workdir)] == [5, 15, 20, 21]
    told = capsys.readouterr().err
    assert "Line 2 of" in told and "Checkpoint 10 is damaged" in told


def test_fields_added_since_a_run_began_do_not_stop_it(finished, tmp_path, capsys):
    workdir = shutil.copytree(finished("hifigan"), tmp_path / "run")
    record = json.loads((workdir / "run.json").read_text())
    for earlier in (record["identity"], record["launches"][0]["config"]):
        del earlier["model"]["zero_padded"], earlier["mel"]["floor"]
        del earlier["critics"]["resolutions"]
    (workdir / "run.json").write_text(json.dumps(record))
    train = ("train", "--config=hifigan:tiny", f"--workdir={workdir}", "--config.num_steps=21")
    assert "mel.floor" in refusal(capsys, *train, "--config.mel.floor=1e-7")
    assert command(*train) == 0
    (change,) = [line for line in capsys.readouterr().err.splitlines() if "has changed" in line]
    assert "num_steps: 20 vs 21" in change


def test_a_whole_number_of_any_size_is_used_or_refused(workdir, capsys):
    train, huge = (*WAVEGRU, f"--workdir={workdir}", "--config.num_steps=21"), 2**70
    for field in ("seed", "num_steps", "batch_size", "parameter_shards"):
        for value in (-1, 2**31, huge):
            assert field in refusal(capsys, *train[:3], f"--config.{field}={value}")
    unbounded = ("log_every", "eval_every", "checkpoint_every", "keep_checkpoints")
    assert command(*train, *(f"--config.{field}={huge}" for field in unbounded)) == 0
    assert saved_steps(workdir) == [10, 20, 21]


def test_a_checkpoint_is_restored_straight_into_its_shardings(workdir):
    sharded = sharded_task("wavegru", devices=4, parameter_shards=2)
    step, state = resuming.resume(epath.Path(workdir), [20], sharded, keep=3)
    assert jax.tree.map(lambda leaf: leaf.sharding, state) == sharded.shardings
    assert not all(leaf.is_fully_replicated for leaf in jax.tree.leaves(state))
    expected = read_checkpoint(epath.Path(workdir), step)["model"]
    jax.tree.map(np.testing.assert_array_equal, state["model"], expected)


def test_a_run_of_non_finite_updates_stops_the_job_and_is_not_saved(workdir, monkeypatch, capsys):
    def poisoned(self, step, rows):
        batch = read_batch(self, step, rows)
        return batch._replace(mel=batch.mel * (np.nan if step == 21 or step >= 25 else 1))

    read_batch = loop.Slices.batch
    monkeypatch.setattr(loop.Slices, "batch", poisoned)
    more = (f"--workdir={workdir}", "--config.num_steps=99")
    assert "diverged" in refusal(capsys, *WAVEGRU, *more, code=3)
    assert [line["skipped_updates"] for line in logged(workdir)[4:]] == [1, 6, 11]
    assert logged(workdir)[-1]["loss/cross_entropy"] is None
    assert saved_steps(workdir) == [10, 20]


def test_fine_tuning_takes_architecture_weights_and_critics_from_a_workdir(finished, tmp_path):
    source, workdir = finished("hifigan"), tmp_path / "tuned"
    flags = ("--config.num_steps=1", "--config.batch_size=8", "--config.segment_length=1024")
    start = ("train", "--config=hifigan", f"--init_from={source}", f"--workdir={workdir}")
    assert command(*start, *flags, "--data=data") == 0
    before, after = read_checkpoint(epath.Path(source), 20), read_checkpoint(epath.Path(workdir), 1)
    assert after["progress"]["step"] == 1
    assert logged(workdir)[0]["learning_rate"] == pytest.approx(3e-4 / 10)
    for part in (lambda s: fold_weight_norm(s["model"]), lambda s: s["critics"]["params"]):
        jax.tree.map(
            lambda a, b: np.testing.assert_allclose(a, b, atol=5e-4), part(before), part(after)
        )


def test_a_fine_tuned_run_keeps_masks_obeys_its_rate_and_outlives_its_source(workdir, tmp_path):
    tuned, masks = tmp_path / "tuned", read_checkpoint(epath.Path(workdir), 20)["masks"]
    start = (*WAVEGRU, f"--init_from={workdir}", f"--workdir={tuned}")
    rate = ("--config.optimizer.learning_rate=1e-6", "--config.optimizer.warmup_steps=0")
    assert command(*start, *rate, "--config.num_steps=2") == 0
    shutil.rmtree(workdir)
    assert command(*start, *rate, "--config.num_steps=4") == 0
    assert [line["learning_rate"] for line in logged(tuned)] == pytest.approx([1e-6, 1e-6])
    jax.tree.map(
        np.testing.assert_array_equal, read_checkpoint(epath.Path(tuned), 4)["masks"], masks
    )


@pytest.mark.parametrize(("steps", "profiled"), [(40, 5), (22, 2)])
def test_a_profile_holds_a_few_steps(workdir, steps, profiled):
    more = (f"--workdir={workdir}", f"--config.num_steps={steps}")
    assert command(*WAVEGRU, *more, "--profile") == 0
    (trace,) = workdir.glob("plugins/profile/*/*.xplane.pb")
    planes = jax.profiler.ProfileData.from_file(str(trace)).planes
    names = [event.name for plane in planes for line in plane.lines for event in line.events]
    assert sum(name.endswith(" should_stop") for name in names) == profiled


def test_another_tools_logs_are_left_alone(tmp_path, capsys):
    (tmp_path / "metrics.jsonl").write_text("theirs")
    assert "of something else" in refusal(capsys, *WAVEGRU, f"--workdir={tmp_path}")
    assert (tmp_path / "metrics.jsonl").read_text() == "theirs"


def test_fine_tuning_refuses_another_kind_or_size(finished, capsys):
    start = ("train", f"--init_from={finished('wavegru')}")
    assert "Use --config=wavegru" in refusal(capsys, *start, "--config=hift:tiny")
    assert "Leave it unset" in refusal(
        capsys, *start, "--config=wavegru", "--config.model.rnn_dim=8"
    )

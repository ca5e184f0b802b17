"""No job bills without progress, and none that makes progress is ended."""

import contextlib
import random
import subprocess
from math import inf

import pytest

from tests.pod.simulated_cloud import (
    HEALTHY_MINUTES,
    HOST_STAGES,
    JOB,
    QUEUE_STAGES,
    Cloud,
    Fault,
    Outage,
    Reboot,
)
from vocoder_tpu.pod import job, keeper
from vocoder_tpu.pod.settings import choose_settings

DEADLINE = 60  # The default, in minutes.
LOSSES = ("crash", "preempt", "vanish", "shut down")
CALLS = ("gcloud", "storage", "storage ls", "storage cat", "compute", "create", "delete")


class FileInMemory:
    """Days of saving the ledger each minute would wait on a real disk."""

    text = ""

    def exists(self):
        return bool(self.text)

    def read_text(self):
        return self.text

    def write_text(self, text):
        self.text = text

    def with_suffix(self, _):
        return FileInMemory()

    def replace(self, other):
        other.text = self.text


@pytest.fixture
def keep(monkeypatch):
    """Runs a job to its end, which must leave no machine. Returns the last note."""
    monkeypatch.setenv("PATH", "")  # A real gcloud is out of reach.

    def keep(cloud, **env):
        monkeypatch.setattr(subprocess, "run", cloud.run)
        for module in (job, keeper):
            monkeypatch.setattr(module, "time", cloud)
        voice, ledger = job.Job("voice", "z", "gs://b"), FileInMemory()
        settings = choose_settings([], {"TPU": "v6e-8", **env}, voice.bucket, voice.runs)
        while cloud.keeper:
            with contextlib.suppress(Reboot):
                keeper.Keeper(voice, settings, ledger).run()
        assert cloud.state is None
        return cloud.note

    return keep


def random_fault(draw, kinds, times):
    stage = draw.choice([*QUEUE_STAGES, *HOST_STAGES])
    kind = "fail" if stage in QUEUE_STAGES else draw.choice(kinds)
    after = draw.randrange(HEALTHY_MINUTES[stage])
    return Fault(stage, kind, draw.choice(times), after, from_step=draw.choice([0, 0, 0, 2]))


@pytest.mark.parametrize("seeds", [range(40), pytest.param(range(40, 240), marks=pytest.mark.slow)])
def test_whatever_goes_wrong_the_bill_is_bounded_and_the_reason_given(keep, seeds):
    endings = set()
    for seed in seeds:
        draw = random.Random(seed)
        kinds = (*LOSSES, *LOSSES, "hang", "trickle", "refuse")
        faults = [random_fault(draw, kinds, [1, 4, inf]) for _ in range(draw.randint(1, 4))]
        start, length = draw.randrange(1, 200), draw.choice([0, 0, 10, 100])
        outage = Outage(draw.choice(CALLS), start, start + length, hangs=draw.random() < 0.5)
        cloud = Cloud(*faults, outages=[outage], flakiness=0.02, seed=seed)
        note = keep(cloud)
        # Beyond the deadline: calls that hang, and the time in which nothing can be deleted.
        late = 25 + length * (outage.calls in ("gcloud", "compute", "delete"))
        assert cloud.longest_idle <= DEADLINE + late, seed
        assert cloud.longest_unsaved <= 3 * (DEADLINE + sum(HEALTHY_MINUTES.values())) + late, seed
        assert note != "finished" or cloud.step == cloud.steps, seed
        assert "broke" not in note, seed
        endings.add(note.split()[0])
    assert endings == {"finished", "refused:", "stalled:", "failed"}


def test_a_job_outlives_passing_faults(keep):
    for seed in range(30):
        draw = random.Random(seed)
        faults = [random_fault(draw, LOSSES, [1]) for _ in range(2)]
        cloud = Cloud(*faults, flakiness=0.02, seed=seed)
        assert (keep(cloud), cloud.step) == ("finished", cloud.steps), seed


@pytest.mark.parametrize("kind", ["hang", "trickle"])
@pytest.mark.parametrize("stage", HOST_STAGES)
def test_a_hang_ends_the_job_at_the_deadline(keep, stage, kind):
    cloud = Cloud(Fault(stage, kind, after=1))
    note = keep(cloud)
    assert note.startswith("stalled")
    assert ("nothing from any host" if stage == "boot" else f"In {stage}") in note
    assert abs(cloud.longest_idle - DEADLINE) <= 3


@pytest.mark.parametrize("stage", ["WAITING_FOR_RESOURCES", "download", "prepare", "upload"])
def test_a_long_wait_or_preparation_is_left_alone(keep, stage):
    cloud = Cloud(minutes={stage: 10 * 60})
    assert (keep(cloud), cloud.requests) == ("finished", 1)


def test_failed_calls_do_not_add_up_while_the_request_waits(keep):
    outages = [Outage("list", start, start + 40) for start in range(10, 500, 100)]
    assert keep(Cloud(outages=outages, minutes={"WAITING_FOR_RESOURCES": 600})) == "finished"


@pytest.mark.parametrize("kind", LOSSES)
def test_a_long_preparation_may_start_again_but_not_for_ever(keep, kind):
    long = {"prepare": 240}
    assert keep(Cloud(Fault("prepare", kind, times=2, after=200), minutes=long)) == "finished"
    fault = Fault("prepare", kind, times=10, after=200)
    assert keep(Cloud(fault, minutes=long)).startswith("failed 3 times")
    assert fault.times == 7


@pytest.mark.parametrize("kind", LOSSES)
def test_failures_are_forgiven_by_checkpoints_and_not_by_time(keep, kind):
    slow = {"train": 80}
    between_saves = [Fault("train", kind, after=70, from_step=step) for step in range(6)]
    assert keep(Cloud(*between_saves, minutes=slow), PROGRESS_MINUTES="200") == "finished"
    before_any = Fault("train", kind, times=inf, after=70, from_step=1)
    note = keep(Cloud(before_any, minutes=slow), PROGRESS_MINUTES="200")
    assert note.startswith(("failed 3 times", "stalled"))


def test_a_checkpoint_forgives_failed_requests(keep):
    faults = [Fault("train", "preempt", after=1, from_step=step) for step in (1, 3, 5)]
    faults += [Fault("PROVISIONING", "fail", times=2, from_step=step) for step in (1, 3, 5)]
    cloud = Cloud(*faults)
    assert (keep(cloud), cloud.requests) == ("finished", 10)


def test_five_crashes_replace_the_tpu_unless_checkpoints_come_between(keep):
    in_a_row = Cloud(Fault("install", "crash", times=5, after=1))
    assert (keep(in_a_row), in_a_row.requests) == ("finished", 2)
    apart = Cloud(*[Fault("train", "crash", 2, after=3, from_step=step) for step in range(1, 6)])
    assert (keep(apart), apart.requests) == ("finished", 1)


def test_quick_preemptions_are_not_failures(keep):
    assert keep(Cloud(Fault("install", "preempt", times=8))) == "finished"


def test_a_failed_request_is_explained_and_given_up(keep):
    cloud = Cloud(Fault("PROVISIONING", "fail", times=inf))
    assert "No addresses are left [EID: 3]" in keep(cloud)
    assert cloud.requests == 3
    assert any("[EID: 1]" in note for note in cloud.notes)


def test_training_goes_on_while_the_tpu_api_is_down(keep):
    cloud = Cloud(outages=[Outage("compute", 30, 230)], steps=30)
    assert (keep(cloud), cloud.requests) == ("finished", 1)


def test_a_tpu_that_cannot_be_deleted_is_named_and_not_abandoned(keep):
    cloud = Cloud(outages=[Outage("queued-resources delete", 0, 500)])
    assert keep(cloud) == "finished"
    assert any("still be billed" in note for note in cloud.notes)


@pytest.mark.parametrize("calls", ["queued-resources list", "storage rm", "create"])
def test_a_keeper_without_its_roles_ends_at_once(keep, calls):
    cloud = Cloud(outages=[Outage(calls, 0, inf)])
    assert keep(cloud).startswith("failed to get a TPU")
    assert (cloud.requests, cloud.minute) == (0, 0)


def test_a_fault_in_the_keeper_itself_ends_the_bill(keep, monkeypatch):
    monkeypatch.setattr(keeper, "audio_marks", None)
    assert "TypeError" in keep(Cloud())


def test_an_earlier_jobs_reports_and_checkpoints_do_not_count(keep):
    earlier, cloud = Cloud(), Cloud(Fault("boot", "hang"))
    keep(earlier)
    cloud.objects = earlier.objects
    assert "finished" in cloud.objects[f"{JOB}/reports/0"]
    assert keep(cloud).startswith("stalled")
    assert cloud.longest_idle <= DEADLINE + 3

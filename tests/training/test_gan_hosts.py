"""A GAN on two real processes on loopback."""

import signal

import pytest

from tests.jobs import Job, last_logged_step, logged, saved_steps, start_hosts

pytestmark = pytest.mark.slow
TRAIN = ("train", "--config=hifigan:tiny", "--config.log_every=1", "--config.critic_start_step=0")


def test_two_hosts_train_as_one_does_save_by_one_clock_and_pass_over_damage(tmp_path):
    one, two = tmp_path / "one", tmp_path / "two"
    Job(*TRAIN, f"--workdir={one}", "--config.num_steps=5").succeed()
    timed = ("--config.checkpoint_every=0", "--config.checkpoint_minutes=0.005")
    train = (*TRAIN, f"--workdir={two}", "--config.parameter_shards=2", *timed)
    jobs = start_hosts(*train, "--config.num_steps=9999", devices=1)
    jobs[0].wait_until(lambda: any(two.glob("checkpoints/*")))
    goal = last_logged_step(two) + 5
    jobs[0].wait_until(lambda: last_logged_step(two) >= goal)
    jobs[1].process.send_signal(signal.SIGTERM)
    for job in jobs:
        job.succeed()
    for ours, expected in zip(logged(two), logged(one)):
        losses = {name: value for name, value in expected.items() if name.startswith("loss/")}
        assert "loss/critics" in losses
        assert {name: ours[name] for name in losses} == pytest.approx(losses, 1e-3)

    # Each host reads only its own shards, so host 0 need not meet this damage.
    *_, before, last = saved_steps(two)
    written_by_1 = (two / f"checkpoints/{last}/model/ocdbt.process_1/d").iterdir()
    max(written_by_1, key=lambda path: path.stat().st_size).write_bytes(b"")
    for job in start_hosts(*train, f"--config.num_steps={before + 1}", devices=1):
        assert f"Resuming at step {before} " in job.succeed().output

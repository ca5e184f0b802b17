import types

import numpy as np
import pytest

from vocoder_tpu.training import save_clock


@pytest.mark.parametrize("seconds_a_step", [0.002, 0.02, 3.0])
def test_saves_come_once_a_period_and_hosts_seldom_meet(seconds_a_step, monkeypatch):
    now, meetings, saves = 0.0, [], [0.0]
    monkeypatch.setattr(save_clock, "time", types.SimpleNamespace(monotonic=lambda: now))
    monkeypatch.setattr(save_clock.hosts, "gather", lambda value: meetings.append(now) or [value])
    clock, step = save_clock.SaveClock(600, 1000), 1000
    while now < 3600:
        step += 1
        # The first steps are only queued, and those with critics take three times as long.
        now += 1e-5 if step <= 1008 else seconds_a_step * (3 if now > 1500 else 1)
        if clock.is_due(step):
            saves.append(now)
            clock.restart()
    assert len(saves) == 6
    assert np.diff(saves).min() >= 600 and np.diff(saves).max() <= 600 * 1.3
    assert len(meetings) < 100


def test_a_save_that_outlasts_the_period_leaves_a_period_for_training(monkeypatch):
    now, saves = 0.0, []
    monkeypatch.setattr(save_clock, "time", types.SimpleNamespace(monotonic=lambda: now))
    clock = save_clock.SaveClock(60, 0)
    for step in range(1, 400):
        now += 1
        if clock.is_due(step):
            saves.append(step)
            now += 90
            clock.restart()
    assert len(saves) == 6 and np.diff(saves).min() >= 60

"""Running each check, and saying what they add up to."""

import bisect
import functools
from collections.abc import Hashable

import numpy as np
from etils import epath

from vocoder_tpu.base.errors import Refusal
from vocoder_tpu.base.progress import PROGRESS
from vocoder_tpu.tasks.task import Task
from vocoder_tpu.training import hosts, record
from vocoder_tpu.training.check import speed
from vocoder_tpu.training.check.storage import RoundTrip, save_and_restore
from vocoder_tpu.training.check.trial import Trial
from vocoder_tpu.training.plan import Plan
from vocoder_tpu.training.run import agreed_mesh, prepare_on_every_host
from vocoder_tpu.training.step import ShardedTask

NOTABLE_SHARE = 0.02  # Of the time.


class Mismatch(Refusal):
    """The devices or the storage gave a wrong result, and would give it again."""

    exit_code = 4


def check(plan: Plan, exact: Task, workdir: epath.Path) -> None:
    """`exact` is the plan's task in float32."""
    mesh = agreed_mesh(plan, workdir)
    trial = Trial(plan, exact, ShardedTask(plan.task, mesh, plan.seed), prepare_on_every_host(plan))
    dtype = np.dtype(plan.task.model.dtype).name
    show("Devices", f"{record.describe_devices(mesh)}, in {dtype}, at batch {plan.batch_size}")
    phases, faults = phases_of(plan), []
    for phase, steps in phases.items():
        compared = trial.compare(phase, steps[-1])
        show("Numbers", f"the {phase} step, against float32 on the CPU")
        for each in compared:
            result = f"{each.error:.2%} off, of {each.limit:.1%} allowed"
            show("", f"{each.name:<26}{result}{'' if each.agrees else ': MISMATCH'}")
        faults += [f"{each.name} of the {phase} step" for each in compared if not each.agrees]

    peak, source = speed.peak_flops(plan.task.model.dtype)
    step_seconds = {phase: trial.time(phase, steps[-1]) for phase, steps in phases.items()}
    for phase, seconds in step_seconds.items():
        rate = trial.flops(phase) / seconds
        use = f"{rate / 1e9:,.1f} GFLOP/s a device, {rate / peak:.1%} of {source}"
        show("Step", f"{phase}: {1e3 * seconds:.1f} ms; {use}")
    show("Memory", speed.describe_memory([trial.program(each, plan.batch_size) for each in phases]))
    PROGRESS.begin("timing the input")
    input_seconds = speed.input_seconds(functools.partial(trial.batch, size=plan.batch_size))
    show("Input", f"{1e3 * input_seconds:.1f} ms a batch")
    PROGRESS.begin("saving and restoring")
    trip = save_and_restore(workdir, trial.sharded, trial.stepped_state)
    show(
        "Storage",
        f"{trip.bytes / 1e6:,.1f} MB saved in {trip.save_seconds:.1f} s, of which training waits "
        f"{trip.stall_seconds:.2f} s; restored in {trip.restore_seconds:.1f} s"
        f"{'' if trip.whole else ': MISMATCH'}",
    )
    faults += [] if trip.whole else [f"the checkpoint that came back from {workdir}"]

    stretches = [(len(steps), step_seconds[phase]) for phase, steps in phases.items()]
    seconds, limit = forecast(plan, stretches, input_seconds, trip)
    show("Limit", limit)
    show("Hours", f"{seconds / 3600:,.2f} for {plan.num_steps:,} steps")
    show("Verdict", "FAILED" if faults else "passed")
    if faults:
        raise Mismatch(
            f"These are wrong: {', '.join(faults)}. Do not train here as it is. If the numbers "
            "agree with --config.dtype=float32, train with that."
        )


def show(label: str, text: str) -> None:
    if hosts.is_primary():
        print(f"{label:<9}{text}", flush=True)


def phases_of(plan: Plan) -> dict[Hashable, range]:
    """The steps of each. No phase comes twice."""
    phase_of, phases, steps = plan.task.phase, {}, range(plan.num_steps)

    def is_later(step: int) -> bool:
        return phase_of(step) != phase_of(steps[0])

    while steps:
        count = bisect.bisect_left(steps, True, key=is_later)
        phases[phase_of(steps[0])], steps = steps[:count], steps[count:]
    return phases


def forecast(
    plan: Plan, stretches: list[tuple[int, float]], input_seconds: float, trip: RoundTrip
) -> tuple[float, str]:
    """The run's seconds, and what limits its rate. A stretch is steps, and seconds for each."""
    stepping = sum(steps * seconds for steps, seconds in stretches)
    fed = sum(steps * max(seconds, input_seconds) for steps, seconds in stretches)
    every = plan.checkpoint_every
    saves = plan.num_steps / every if every else fed / (60 * plan.checkpoint_minutes)
    total = max(fed + saves * trip.stall_seconds, saves * trip.save_seconds)
    waits = {
        "the input. Use hosts with more cores, or a corpus nearer to them": fed - stepping,
        "saving. Save less often, or to faster storage": total - fed,
    }
    cause = max(waits, key=waits.__getitem__)
    if waits[cause] < NOTABLE_SHARE * total:
        return total, "the devices"
    return (
        total,
        f"the devices would spend {waits[cause] / total:.0%} of the time waiting for {cause}",
    )

"""What a finished run says: which step was best, and what to do next."""

import os
import shlex

from etils import epath

from vocoder_tpu.base.errors import tell
from vocoder_tpu.formats.scores import best_step, read_first_scores, read_scores, shortfalls
from vocoder_tpu.formats.workdir import BEST, CHECKPOINTS, SAMPLES


def say_how_it_ended(workdir: epath.Path, step: int) -> None:
    scores, first = read_scores(workdir), read_first_scores(workdir)
    lines = [f"Done at step {step}. Listen to held-out speech in {workdir / SAMPLES}"]
    if scores:
        best = best_step(scores)
        comparable = first and first.measured_on == scores[best].measured_on
        against = f" Step 0 had {first}." if comparable else ""
        lines.append(f"The best is step {best}, with {scores[best]}.{against}")
        lines += shortfalls(step, scores, None) + shortfalls(best, scores, first)
    run_sh = os.environ.get("VOCODER_TPU_RUN_SH")
    program, logdir = shlex.quote(run_sh or "vocoder-tpu"), shlex.quote(os.fspath(workdir))
    model = f"{logdir}/{CHECKPOINTS}/{BEST}" if scores else logdir
    lines += [
        f"  Dashboard:  {f'{program} exec ' if run_sh else ''}tensorboard --logdir={logdir}",
        f"  Your audio: {program} synthesize --model={model} --output=DIR FILE...",
    ]
    tell("\n".join(lines))

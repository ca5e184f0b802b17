"""The one training loop. It knows no model's name."""

import contextlib
import math
import time
from concurrent.futures import Future, wait
from typing import NamedTuple

import jax
from etils import epath

from vocoder_tpu.base.errors import tell
from vocoder_tpu.base.progress import PROGRESS
from vocoder_tpu.datasets.batch import Batch
from vocoder_tpu.datasets.corpus import Corpus
from vocoder_tpu.datasets.holdout import split_corpus
from vocoder_tpu.datasets.slices import Slices, read_ahead
from vocoder_tpu.formats.scores import Scores
from vocoder_tpu.tasks.state import State
from vocoder_tpu.tasks.task import Metrics
from vocoder_tpu.training import hosts
from vocoder_tpu.training.held_out import HeldOutSlices
from vocoder_tpu.training.listening import Listener
from vocoder_tpu.training.mesh import from_local_rows, local_rows
from vocoder_tpu.training.plan import Plan
from vocoder_tpu.training.profiling import Profiler
from vocoder_tpu.training.programs import Programs
from vocoder_tpu.training.reporting import Reporter
from vocoder_tpu.training.save_clock import SaveClock
from vocoder_tpu.training.saving import Saver
from vocoder_tpu.training.step import ShardedTask
from vocoder_tpu.training.stopping import Stopper, divergence

# The held-out losses, and on the primary host, the scores that are on their way.
Evaluation = tuple[dict[str, float], Future[Scores] | None]


def listens_in_background() -> bool:
    """On a CPU there is no idle device to protect, and the steps would starve the listening."""
    return jax.default_backend() != "cpu"


class Outcome(NamedTuple):
    step: int
    signal: int | None = None  # That this host was sent.


class Loop:
    def __init__(
        self,
        plan: Plan,
        sharded: ShardedTask,
        programs: Programs,
        corpus: Corpus,
        workdir: epath.Path,
    ) -> None:
        self._plan, self._sharded, self._workdir = plan, sharded, workdir
        train_spans, held_out_spans = split_corpus(corpus)
        shape = plan.task.slice_shape
        self._train = Slices(
            corpus, train_spans, shape, plan.batch_size, plan.seed, plan.augmentation
        )
        self._held_out = HeldOutSlices(sharded, corpus, held_out_spans)
        self._listener = Listener(plan.task.model, list(map(corpus.read_span, held_out_spans)))
        self._rows = local_rows(sharded.mesh, plan.batch_size)
        self._saver = Saver(workdir, sharded, plan.keep_checkpoints)
        self._programs = programs
        self._reporter: Reporter | None = None

    def run(self, step: int, state: State, profile: bool) -> Outcome:
        """Trains until the end or a signal, and saves."""
        plan, steps = self._plan, range(step, self._plan.num_steps)
        self._saved_step = step
        with contextlib.ExitStack() as signals, contextlib.ExitStack() as stack:
            batches = read_ahead(self._batch, steps)
            stack.callback(batches.close)
            if hosts.is_primary():
                spec = plan.task.model.mel_spec
                samples = plan.batch_size * plan.task.slice_shape.frames * spec.hop_length
                self._reporter = stack.enter_context(
                    Reporter(self._workdir, steps, samples / spec.sample_rate, self._listener)
                )
            stack.enter_context(self._saver)
            if step == 0:
                self._report(0, state, {}, evaluating=True)
            self._programs.of(plan.task.phase(step))
            # Until here a signal ends the job at once, as there is nothing to save.
            stopper = signals.enter_context(Stopper(self._sharded.mesh))
            if self._reporter:
                self._reporter.start_clock()
            self._clock = SaveClock(60 * plan.checkpoint_minutes, step)
            metrics: Metrics = {}
            profiler = Profiler(self._workdir, steps) if profile and hosts.is_primary() else None
            if profiler:
                stack.callback(profiler.finish)
            for batch in batches:
                if profiler:
                    profiler.at(step, metrics)
                program = self._programs.of(plan.task.phase(step))
                state, metrics = program(state, batch, stopper.votes)
                step += 1
                PROGRESS.begin(f"training, at step {step}")
                last = stopper.should_stop(metrics) or step == plan.num_steps
                self._after_step(step, state, metrics, last)
                if last:
                    break
        if step < plan.num_steps:
            tell(f"Stopped and saved at step {self._saved_step}. The same command resumes.")
        return Outcome(step, stopper.signal)

    def _batch(self, step: int) -> Batch:
        return from_local_rows(self._sharded.mesh, self._train.batch(step, self._rows))

    def _after_step(self, step: int, state: State, metrics: Metrics, last: bool) -> None:
        """Logs, evaluates and saves, when each is due. Otherwise it leaves the devices alone."""
        plan, every = self._plan, self._plan.checkpoint_every
        if self._reporter:
            self._reporter.tick()
        evaluating = step % plan.eval_every == 0 or step == plan.num_steps
        losses: dict[str, float] = {}
        scores = None
        if evaluating or step % plan.log_every == 0:
            scalars = {name: value.item() for name, value in jax.device_get(metrics).items()}
            del scalars["stop"], scalars["skipped_in_a_row"]
            losses, scores = self._report(step, state, scalars, evaluating)
        if last or (step % every == 0 if every else self._clock.is_due(step)):
            if not (evaluating or last):  # It may be the best. Only a stop cannot wait to see.
                losses, scores = self._evaluate(step, state, shown=False)
            # One skipped update is a bad batch. More, or a broken evaluation, may be a bad state.
            if int(metrics["skipped_in_a_row"]) <= 1 and math.isfinite(losses.get("loss", 0)):
                self._save(step, state, scores)
            elif step == plan.num_steps:
                raise divergence("the last losses were not finite")
            else:
                tell(f"Step {step} is not saved, as its losses were not finite.")
            self._clock.restart()
        if self._reporter and not last:  # The last save must finish first.
            self._reporter.check()

    def _report(
        self, step: int, state: State, scalars: dict[str, float], evaluating: bool
    ) -> Evaluation:
        reached_at = time.monotonic()
        losses, scores = self._evaluate(step, state, shown=True) if evaluating else ({}, None)
        if self._reporter:
            scalars = scalars | {f"eval/{name}": loss for name, loss in losses.items()}
            self._reporter.log(step, scalars, reached_at, scores)
        self._saver.check()
        return losses, scores

    def _evaluate(self, step: int, state: State, shown: bool) -> Evaluation:
        PROGRESS.begin(f"evaluating step {step}")
        folded = jax.device_get(self._sharded.inference_params(state))
        losses = self._held_out.losses(folded)
        scores = self._reporter.listen(step, folded, shown) if self._reporter else None
        if scores and not listens_in_background():
            wait([scores])
        return losses, scores

    def _save(self, step: int, state: State, scores: Future[Scores] | None) -> None:
        PROGRESS.begin(f"saving step {step}")
        # The checkpoint waits for the dashboard, so that a resumed run leaves no gap in it.
        flushed = self._reporter.flush(scores) if self._reporter else None
        if flushed and step == self._plan.num_steps:
            wait([flushed])  # No later save would delete the checkpoint that this one beats.
        self._saver.save(step, state, flushed)
        self._saved_step = step

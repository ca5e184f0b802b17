"""What the primary host shows of a run: the progress line, the dashboard, and audio to hear.

One thread does all of it, in the order asked for, so that the devices need not wait.
"""

import collections
import json
import sys
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import numpy as np
import tqdm
from etils import epath

from vocoder_tpu.audio.files import write_wav
from vocoder_tpu.audio.image import spectrogram_image
from vocoder_tpu.audio.mel import log_mel
from vocoder_tpu.base.arrays import Params
from vocoder_tpu.base.errors import tell
from vocoder_tpu.formats.scores import Scores, as_json
from vocoder_tpu.formats.workdir import FIRST_SCORES_FILE, SAMPLES
from vocoder_tpu.storage.files import write_whole
from vocoder_tpu.training.listening import Listener

SHOWN_CLIPS = 3
LINE_SECONDS = 10  # Between progress lines, when there is no terminal to redraw.


class Reporter:
    def __init__(
        self, workdir: epath.Path, steps: range, batch_seconds: float, listener: Listener
    ) -> None:
        # Only this host needs CLU.
        from vocoder_tpu.training.dashboard import Dashboard

        self._workdir, self._batch_seconds, self._listener = workdir, batch_seconds, listener
        self._dashboard = Dashboard(workdir, steps.start)
        self._logged_step, self._logged_at = steps.start, time.monotonic()
        self._last_step, self._printed_at, self._skipped = steps.stop, 0.0, 0.0
        self._thread = ThreadPoolExecutor(1, "reporter")
        self._queued: collections.deque[Future[Any]] = collections.deque()
        self._listening: list[Future[Scores]] = []
        self._bar = tqdm.tqdm(
            desc="Training", initial=steps.start, total=steps.stop, unit="step", disable=None
        )

    def start_clock(self) -> None:
        """So that the first rate leaves out compiling."""
        self._bar.unpause()
        self._later(setattr, self, "_logged_at", time.monotonic())

    def tick(self) -> None:
        self._bar.update()

    def listen(self, step: int, folded: Params, shown: bool) -> Future[Scores]:
        wait(self._listening)  # Or copies of the weights could pile up without end.
        self._listening = [self._later(self._listen, step, folded, shown)]
        return self._listening[0]

    def log(
        self, step: int, scalars: dict[str, float], reached_at: float, scores: Future[Scores] | None
    ) -> None:
        self._later(self._log, step, scalars, reached_at, scores)

    def flush(self, scores: Future[Scores] | None) -> Future[Scores | None]:
        """Gives `scores` back once the workdir holds all that has been reported."""
        self._later(self._dashboard.upload)
        return self._later(lambda: scores.result() if scores and not scores.exception() else None)

    def check(self) -> None:
        """Raises if anything has failed in the background."""
        while self._queued and self._queued[0].done():
            self._queued.popleft().result()

    def __enter__(self) -> "Reporter":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._thread.shutdown()
        self._bar.close()
        self._dashboard.close()
        if kind is None:
            self.check()

    def _later(self, work: Callable[..., Any], *arguments: Any) -> Future[Any]:
        self._queued.append(self._thread.submit(work, *arguments))
        return self._queued[-1]

    def _listen(self, step: int, folded: Params, shown: bool) -> Scores:
        outputs = self._listener.resynthesize(folded)
        scores = self._listener.score(outputs)
        if step == 0:
            write_whole(self._workdir / FIRST_SCORES_FILE, json.dumps(as_json(scores)).encode())
        if shown and scores.is_finite:
            for number, (clip, audio) in enumerate(
                zip(self._listener.clips[:SHOWN_CLIPS], outputs)
            ):
                self._show(step, number, "original", clip.audio)
                self._show(step, number, "generated", audio)
        return scores

    def _show(self, step: int, number: int, kind: str, audio: np.ndarray) -> None:
        spec = self._listener.spec
        image = spectrogram_image(log_mel(audio, spec.plain()))
        self._dashboard.write_audio(step, f"{kind}/{number}", audio, spec.sample_rate)
        self._dashboard.write_image(step, f"mel_{number}/{kind}", image)
        write_wav(self._workdir / SAMPLES / f"{number}-{kind}.wav", audio, spec.sample_rate)

    def _log(
        self, step: int, scalars: dict[str, float], reached_at: float, scores: Future[Scores] | None
    ) -> None:
        rate = (step - self._logged_step) / (reached_at - self._logged_at) if step else 0.0
        self._logged_step, self._logged_at = step, reached_at
        speeds = {"steps_per_sec": rate, "audio_seconds_per_sec": rate * self._batch_seconds}
        heard = {f"eval/{k}": v for k, v in scores.result().values.items()} if scores else {}
        self._dashboard.write_scalars(step, speeds | scalars | heard)
        if scalars.get("skipped_updates", 0) > self._skipped:
            self._skipped = scalars["skipped_updates"]
            tell(f"By step {step}, {self._skipped} non-finite update(s) had been skipped.")
        due = reached_at - self._printed_at > LINE_SECONDS or scores
        if step and due and not sys.stderr.isatty():
            self._printed_at = reached_at
            left = tqdm.tqdm.format_interval((self._last_step - step) / rate)
            losses = [f"{k[5:]} {v:.3f}" for k, v in scalars.items() if k.startswith("loss/")]
            parts = [f"{rate:.3g} steps/s", f"{left} left", *losses]
            tell(f"Step {step}/{self._last_step}: {', '.join(parts)}")
        if scores:
            tell(f"Held-out speech at step {step}: {scores.result()}")

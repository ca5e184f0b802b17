"""What the primary host shows of a run: the progress line, the dashboard, and audio to hear."""

import sys
import time
from typing import Any

import numpy as np
import tqdm
from etils import epath

from vocoder_tpu.audio.files import write_wav
from vocoder_tpu.audio.image import spectrogram_image
from vocoder_tpu.audio.mel import log_mel, mel_l1
from vocoder_tpu.base.arrays import Params
from vocoder_tpu.base.errors import tell
from vocoder_tpu.datasets.batch import Batch
from vocoder_tpu.formats.workdir import SAMPLES
from vocoder_tpu.inference.vocoder import Vocoder
from vocoder_tpu.models.base import VocoderModel

SHOWN_CLIPS = 3
LINE_SECONDS = 10  # Between progress lines, when there is no terminal to redraw.


class Reporter:
    def __init__(
        self, workdir: epath.Path, steps: range, batch_seconds: float, held_out: list[Batch]
    ) -> None:
        # Only this host needs CLU.
        from vocoder_tpu.training.dashboard import Dashboard

        self._workdir, self._batch_seconds, self._held_out = workdir, batch_seconds, held_out
        self._dashboard = Dashboard(workdir, steps.start)
        self._logged_step, self._logged_at = steps.start, time.monotonic()
        self._last_step, self._printed_at, self._note = steps.stop, 0.0, ""
        self._skipped = 0.0
        self._bar = tqdm.tqdm(
            desc="Training", initial=steps.start, total=steps.stop, unit="step", disable=None
        )

    def tick(self) -> None:
        self._bar.update()

    def log(self, step: int, scalars: dict[str, float], reached_at: float) -> None:
        rate = (step - self._logged_step) / (reached_at - self._logged_at)
        self._logged_step, self._logged_at = step, reached_at
        speeds = {"steps_per_sec": rate, "audio_seconds_per_sec": rate * self._batch_seconds}
        self._dashboard.write_scalars(step, speeds | scalars)
        if "eval/mel_l1" in scalars:
            self._note = f"held-out mel error {scalars['eval/mel_l1']:.3f}"
            self._bar.set_postfix_str(self._note)
        if scalars["skipped_updates"] > self._skipped:
            self._skipped = scalars["skipped_updates"]
            tell(f"By step {step}, {self._skipped} non-finite update(s) had been skipped.")
        due = reached_at - self._printed_at > LINE_SECONDS or "eval/loss" in scalars
        if due and not sys.stderr.isatty():
            self._printed_at = reached_at
            left = tqdm.tqdm.format_interval((self._last_step - step) / rate)
            losses = [f"{k[5:]} {v:.3f}" for k, v in scalars.items() if k.startswith("loss/")]
            parts = [f"{rate:.3g} steps/s", f"{left} left", *losses, self._note]
            tell(f"Step {step}/{self._last_step}: {', '.join(filter(None, parts))}")

    def listen(self, step: int, model: VocoderModel, folded: Params) -> dict[str, float]:
        """Resynthesizes the held-out clips as users will, and returns the mel error."""
        spec, errors = model.mel_spec.full_band(), []
        outputs = Vocoder(model.clone(dtype=np.float32), folded).many(
            (clip.mel for clip in self._held_out), mel_format="own"
        )
        for number, (clip, audio) in enumerate(zip(self._held_out, outputs)):
            audios = {"original": clip.audio, "generated": audio}
            errors.append(mel_l1(audio, clip.audio, spec))
            for kind in audios if number < SHOWN_CLIPS and np.isfinite(errors[-1]) else ():
                self._dashboard.write_audio(
                    step, f"{kind}/{number}", audios[kind], spec.sample_rate
                )
                self._dashboard.write_image(
                    step,
                    f"mel_{number}/{kind}",
                    spectrogram_image(log_mel(audios[kind], spec.plain())),
                )
                write_wav(
                    self._workdir / SAMPLES / f"{number}-{kind}.wav", audios[kind], spec.sample_rate
                )
        return {"eval/mel_l1": float(np.mean(errors))}

    def flush(self) -> None:
        self._dashboard.upload()

    def __enter__(self) -> "Reporter":
        return self

    def __exit__(self, *_: Any) -> None:
        self._bar.close()
        self._dashboard.close()

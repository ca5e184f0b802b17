"""Quality against minutes of training.

    python -m benchmarks.quality score TEST_CLIPS MODEL... [--blur] >> benchmarks/quality.jsonl
    python -m benchmarks.quality plot benchmarks/quality.jsonl docs/quality.png
    python -m benchmarks.quality show MODEL CLIP docs/voice.png

A MODEL may also be `recordings` or `griffin_lim`, and may end in `=LABEL`. Of a workdir, every
checkpoint is scored, so train with a large `keep_checkpoints`. It needs librosa, matplotlib, PESQ
and what judge.py needs.
"""

import argparse
import contextlib
import json
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.ndimage

import vocoder_tpu
from benchmarks.judge import distill_mos
from vocoder_tpu.audio.files import read_audio
from vocoder_tpu.audio.mel import MelSpec, log_mel, mel_filters
from vocoder_tpu.evaluation import metrics

BLUR = (1.0, 0.7)  # A Gaussian's width in frames and in bands: about as smooth as a predicted mel.
SHOWN_SECONDS = 3
PANELS = {"distill_mos": "Distill-MOS", "pesq": "PESQ", "stoi": "STOI"}
Synthesis = Callable[[np.ndarray], np.ndarray] | None  # None plays the recording.


def griffin_lim(mel: np.ndarray) -> np.ndarray:
    """32 iterations, from the pseudo-inverse of HiFi-GAN's mel filters."""
    import librosa

    spec = MelSpec()
    magnitudes = np.maximum(np.exp(mel) @ np.linalg.pinv(mel_filters(spec)), 0)
    audio = librosa.griffinlim(magnitudes.T, hop_length=spec.hop_length, random_state=0)
    return np.pad(audio, spec.hop_length // 2)


def scores(clips: list[Path], spec: MelSpec, synthesize: Synthesis, blur: bool) -> dict[str, float]:
    rate, rows = spec.sample_rate, []
    for clip in clips:
        real = fake = read_audio(clip, rate)[: metrics.MAX_SECONDS * rate]
        if synthesize:
            mel = log_mel(real, spec)
            mel = scipy.ndimage.gaussian_filter(mel, BLUR, mode="nearest") if blur else mel
            fake = synthesize(mel)[: len(real)]
        real = real[: len(fake)]
        rows.append(
            {
                "pesq": metrics.pesq(real, fake, rate),
                "stoi": metrics.stoi(real, fake, rate),
                "dnsmos": metrics.opinion(real, fake, rate),
                "distill_mos": distill_mos(fake, rate),
                "pitch_error_cents": metrics.pitch_errors(real, fake, rate, spec.hop_length)[0],
            }
        )
    table = np.array([list(row.values()) for row in rows], float)
    return dict(zip(rows[0], np.nanmean(table, axis=0).round(3).tolist()))


def minutes_at_each_step(workdir: Path, steps_per_sec: float | None) -> dict[int, float]:
    lines = [json.loads(line) for line in (workdir / "metrics.jsonl").read_text().splitlines()]
    lines = [line for line in lines if line["step"]]
    steps = [line["step"] for line in lines]
    seconds = np.diff(steps, prepend=0) / (steps_per_sec or [x["steps_per_sec"] for x in lines])
    return dict(zip(steps, (np.cumsum(seconds) / 60).round(2).tolist()))


def score_model(model: str, flags: argparse.Namespace) -> Iterator[dict[str, Any]]:
    clips = sorted(path for path in flags.clips.iterdir() if path.suffix in (".wav", ".flac"))
    untrained = {"recordings": None, "griffin_lim": griffin_lim}
    if model in untrained:
        yield scores(clips, MelSpec(), untrained[model], flags.blur)
    elif Path(model, "metrics.jsonl").exists():
        for step, minutes in minutes_at_each_step(Path(model), flags.steps_per_sec).items():
            if (checkpoint := Path(model, "checkpoints", str(step))).exists():
                when = {"step": step, "minutes": minutes}
                yield when | next(score_model(str(checkpoint), flags))
    else:
        vocoder = vocoder_tpu.load(model)
        yield scores(clips, vocoder.mel_spec, vocoder, flags.blur)


def score(flags: argparse.Namespace) -> None:
    output = sys.stdout
    with contextlib.redirect_stdout(sys.stderr):  # Distill-MOS announces its weights.
        for argument in flags.models:
            model, _, label = argument.partition("=")
            for row in score_model(model, flags):
                print(json.dumps({"model": label or model} | row), file=output, flush=True)


def plot(flags: argparse.Namespace) -> None:
    from matplotlib.figure import Figure

    rows = [json.loads(line) for line in flags.scores.read_text().splitlines()]
    figure = Figure(figsize=(12, 4.2), layout="constrained")
    for axes, (key, title) in zip(figure.subplots(1, len(PANELS)), PANELS.items()):
        dashes = iter(["-", "--", ":", "-."] * len(rows))
        for label in dict.fromkeys(row["model"] for row in rows):
            own = [row for row in rows if row["model"] == label]
            if "minutes" in own[0]:
                points = [(row["minutes"], row[key]) for row in own]
                axes.plot(*zip(*points), "o-", markersize=3, label=label)
            else:
                axes.axhline(own[0][key], color="grey", linestyle=next(dashes), label=label)
        axes.set(title=title, xlabel="Minutes of training, on a CPU", xscale="log")
        axes.xaxis.set_major_formatter("{x:g}")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=5)
    figure.savefig(flags.picture, dpi=90)


def show(flags: argparse.Namespace) -> None:
    """Spectrograms of a clip, and of what the model makes of its mel."""
    from matplotlib.figure import Figure

    vocoder = vocoder_tpu.load(flags.model)
    rate = vocoder.sample_rate
    real = read_audio(flags.clip, rate)[: SHOWN_SECONDS * rate]
    sides = {"The input": real, "The vocoder, from its mel": vocoder(vocoder.mel(real, rate))}
    figure = Figure(figsize=(12, 3), layout="constrained")
    for axes, (title, audio) in zip(figure.subplots(1, 2, sharey=True), sides.items()):
        axes.specgram(audio, NFFT=768, Fs=rate / 1000, noverlap=704, vmin=-85, cmap="magma")
        axes.set(title=title, xlabel="ms", ylabel="kHz", ylim=(0, 8))
        axes.label_outer()
    figure.savefig(flags.picture, dpi=80)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    scoring, plotting = commands.add_parser("score"), commands.add_parser("plot")
    scoring.add_argument("clips", type=Path)
    scoring.add_argument("models", nargs="+")
    scoring.add_argument("--blur", action="store_true", help="smooth the mels first")
    scoring.add_argument(
        "--steps_per_sec", type=float, help="on an idle machine, if the run shared its cores"
    )
    scoring.set_defaults(run=score)
    plotting.add_argument("scores", type=Path)
    plotting.add_argument("picture", type=Path)
    plotting.set_defaults(run=plot)
    showing = commands.add_parser("show")
    for name in ("model", "clip", "picture"):
        showing.add_argument(name)
    showing.set_defaults(run=show)
    flags = parser.parse_args()
    flags.run(flags)


if __name__ == "__main__":
    main()

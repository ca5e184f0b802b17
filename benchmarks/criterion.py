"""How well each way of choosing the best checkpoint agrees with MOS predictors on unseen clips.

    python -m benchmarks.criterion [--from_step=N] TEST_CLIPS WORKDIR...

Train with `checkpoint_every` equal to `eval_every`, and a `keep_checkpoints` that keeps them all.
The criteria are what the run itself logged, on its held-out clips. For each, this prints Spearman's
rank correlation with each predictor, and the predictors' opinion of the checkpoint that it picks.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from etils import epath
from scipy.stats import spearmanr

import vocoder_tpu
from benchmarks import judge
from vocoder_tpu.audio.files import read_audio
from vocoder_tpu.audio.samples import resample
from vocoder_tpu.evaluation.dnsmos import RATE, dnsmos
from vocoder_tpu.formats.scores import read_scores


def criteria(workdir: Path, from_step: int) -> dict[int, dict[str, float]]:
    """For each checkpoint. Higher is better."""
    lines = map(json.loads, (workdir / "metrics.jsonl").read_text().splitlines())
    losses = {line["step"]: line["eval/loss"] for line in lines if "eval/loss" in line}
    return {
        step: {
            "Held-out mel loss": -losses[step],
            "Mel error": -scores.values["mel_l1"],
            "DNSMOS": scores.values["dnsmos"],
            "DNSMOS less mel error (ours)": scores.merit,
        }
        for step, scores in sorted(read_scores(epath.Path(workdir)).items())
        if step >= from_step and step in losses and "dnsmos" in scores.values
    }


def opinions(checkpoint: Path, clips: list[Path]) -> np.ndarray:
    """The mean DNSMOS and Distill-MOS."""
    vocoder, rows = vocoder_tpu.load(checkpoint), []
    for clip in clips:
        mel = vocoder.mel(read_audio(clip, vocoder.sample_rate), vocoder.sample_rate)
        audio = resample(vocoder(mel, mel_format="own"), vocoder.sample_rate, RATE).clip(-1, 1)
        rows.append((dnsmos(audio, RATE), judge.distill_mos(audio)))
    return np.mean(rows, axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--from_step", type=int, default=0, help="leave out earlier checkpoints")
    parser.add_argument("clips", type=Path)
    parser.add_argument("workdirs", type=Path, nargs="+")
    flags = parser.parse_args()
    clips = sorted(path for path in flags.clips.iterdir() if path.suffix in (".wav", ".flac"))
    for workdir in flags.workdirs:
        by_step = criteria(workdir, flags.from_step)
        steps = list(by_step)
        assert len(steps) > 2, f"{workdir} has only {len(steps)} evaluated checkpoints"
        judged = np.array([opinions(workdir / f"checkpoints/{step}", clips) for step in steps])
        print(f"\n{workdir}: {len(steps)} checkpoints, judged on {len(clips)} clips\n")
        for step, (dns, distill) in zip(steps, judged):
            own = ", ".join(f"{name} {value:.3f}" for name, value in by_step[step].items())
            print(f"    {step}: {own}; unseen DNSMOS {dns:.3f}, Distill-MOS {distill:.3f}")
        print("\n| Criterion | ρ, DNSMOS | ρ, Distill-MOS | Picks | Its DNSMOS | Its Distill-MOS |")
        print("| --- " * 6 + "|")
        for name in by_step[steps[0]]:
            values = [by_step[step][name] for step in steps]
            pick = int(np.argmax(values))
            cells = [f"{spearmanr(values, column).statistic:.2f}" for column in judged.T]
            cells += [str(steps[pick]), *(f"{opinion:.2f}" for opinion in judged[pick])]
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()

"""How good each checkpoint of a workdir is, and which is the best."""

import dataclasses
import json
import math
from typing import Any

from etils import epath

from vocoder_tpu.formats.checkpoints import HELD_OUT_LOSS_FILE, SCORES_FILE, finished_steps
from vocoder_tpu.formats.workdir import CHECKPOINTS, FIRST_SCORES_FILE

CLEAR_MARGIN = 0.1  # Of merit: a tenth of a point of opinion, or 10% of a loss.
LABELS = {"dnsmos": "DNSMOS {:.2f}", "mel_l1": "mel error {:.3f}", "loss": "held-out loss {:.3f}"}


@dataclasses.dataclass(frozen=True)
class Scores:
    measured_on: str  # Scores can be compared only if this is the same.
    values: dict[str, float]

    @property
    def merit(self) -> float:
        """Higher is better.

        A GAN's mel error often rises as its critics make it sound better, so opinion leads. But
        DNSMOS never hears the recording, and levels off: then the mel error tells models apart.
        """
        if "loss" in self.values:  # All that the first release measured.
            return -math.log(max(self.values["loss"], 1e-9))
        return self.values["dnsmos"] - self.values["mel_l1"]

    @property
    def is_finite(self) -> bool:
        return all(map(math.isfinite, self.values.values()))

    def clearly_beats(self, other: "Scores") -> bool:
        return self.measured_on == other.measured_on and self.merit > other.merit + CLEAR_MARGIN

    def __str__(self) -> str:
        return ", ".join(LABELS[name].format(value) for name, value in self.values.items())


def as_json(scores: Scores | None) -> dict[str, Any]:
    return dataclasses.asdict(scores) if scores and scores.is_finite else {}


def read_scores(workdir: epath.Path) -> dict[int, Scores]:
    """Those of the checkpoints that have any, by step."""
    found = {}
    for step in finished_steps(workdir):
        folder = workdir / CHECKPOINTS / str(step)
        if stored := read_if_whole(folder / SCORES_FILE):
            found[step] = Scores(**stored)
        elif stored := read_if_whole(folder / HELD_OUT_LOSS_FILE):
            slices = stored.get("measured_on", "slices of the batch size")
            found[step] = Scores(slices, {"loss": stored["loss"]})
    return found


def read_first_scores(workdir: epath.Path) -> Scores | None:
    """Those of step 0, which has no checkpoint."""
    stored = read_if_whole(workdir / FIRST_SCORES_FILE)
    return Scores(**stored) if stored else None


def read_if_whole(path: epath.Path) -> dict[str, Any]:
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return {}


def best_of_each_measure(scores: dict[int, Scores]) -> dict[str, int]:
    ranked = sorted(scores, key=lambda step: (scores[step].merit, step))
    return {scores[step].measured_on: step for step in ranked}


def best_step(scores: dict[int, Scores]) -> int:
    """Among the checkpoints that were measured as the latest was."""
    return best_of_each_measure(scores)[scores[max(scores)].measured_on]


def shortfalls(step: int, scores: dict[int, Scores], first: Scores | None) -> list[str]:
    """A sentence for each thing that is clearly better than the checkpoint of `step`."""
    # A run that is told to stop saves without scoring. The checkpoint before stands for that one.
    scored = max((each for each in scores if each <= step), default=None)
    if scored is None:
        return []
    own, found = scores[scored], []
    best = best_of_each_measure(scores)[own.measured_on]
    if scores[best].clearly_beats(own):
        found.append(f"Step {best} ({scores[best]}) is clearly better than step {scored} ({own}).")
    if first and first.clearly_beats(own):
        found.append(
            f"The model that the run began with ({first}) is clearly better than step {scored} "
            f"({own})."
        )
    return found

"""How well scorers and judges agree with the checker, and with each other."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from winnow.errors import InputError
from winnow.reports import statistics
from winnow.reports.arrays import CandidateArrays
from winnow.reports.figures import Agreement, ScorerQuality
from winnow.selection.keeping import CRITIC_THRESHOLD, default_threshold, own_threshold
from winnow.store import Run


def read_thresholds(texts: Sequence[str], scorers: Collection[str]) -> dict[str, float]:
    """The values of --threshold by scorer. A scorer's own wins over one for all."""
    found: dict[str, float] = {}
    for text in sorted(map(str, texts), key=lambda text: "=" in text):
        name, _, number = text.rpartition("=")
        try:
            value = float(number)
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise InputError(f"--threshold must be a number, or SCORER=number, not {text!r}")
        named = [one for one in scorers if not name or one == name or one.endswith(f"/{name}")]
        if name and not named:
            held = ", ".join(scorers) or "none"
            raise InputError(f"--threshold names no scorer or judge {name!r}; there are {held}")
        found |= dict.fromkeys(named, value)
    return found


def identity(run: Run, name: str) -> dict[str, Any]:
    return {**run.manifest.judges, **run.manifest.scorers}[name]


def thresholds_for(
    run: Run, arrays: CandidateArrays, given: Mapping[str, float]
) -> dict[str, float]:
    """For each scorer, the least score that passes: the user's, the run's, or the usual one."""
    found = {}
    for name, scores in arrays.scores.items():
        own = given.get(name, default_threshold(run.manifest, name))
        found[name] = _usual_threshold(scores.values[scores.known]) if own is None else float(own)
    return found


def pass_mark(run: Run, arrays: CandidateArrays, name: str) -> float | None:
    """The score from which a scorer calls a solution right, whatever the job chose to keep.

    Rewards with no bounds are read as logits, unless all lie on one side of zero.
    """
    if (own := own_threshold(run.manifest, name)) is not None:
        return own
    values = arrays.scores[name].values[arrays.scores[name].known]
    usual = _usual_threshold(values)
    return usual if usual or values.min() < 0 <= values.max() else None


def _usual_threshold(values: statistics.Floats) -> float:
    if ((values >= 0) & (values <= 1)).all():
        return 0.5
    return CRITIC_THRESHOLD if ((values >= 1) & (values <= 10)).all() else 0.0


def scale(about: dict[str, Any]) -> tuple[float, float]:
    """The scores that stand for surely wrong and surely right."""
    low, high = about.get("scale") or ((1, 10) if about.get("readout") == "critic" else (0, 1))
    return low, high


def saw_reference(about: dict[str, Any]) -> bool:
    grades = about.get("readout") == "critic" or "rubric" in about
    return grades and not about.get("hide_reference")


def quality(
    arrays: CandidateArrays, name: str, threshold: float, ends: tuple[float, float]
) -> ScorerQuality | None:
    scores = arrays.scores[name]
    if not scores.known.any():
        return None
    both = scores.known & arrays.graded
    values, correct = scores.values[both], arrays.correct[both]
    calibration = statistics.calibration(values, correct, scale=ends)
    return ScorerQuality(
        scorer=name,
        candidates=int(scores.known.sum()),
        mean=float(np.nanmean(scores.values)),
        threshold=threshold,
        passing=float(np.mean(scores.values[scores.known] >= threshold)),
        accuracy=float(np.mean((values >= threshold) == correct)) if both.any() else None,
        auroc=statistics.auroc(values, correct),
        calibration=calibration,
    )


def agreement(arrays: CandidateArrays, thresholds: Mapping[str, float]) -> Iterator[Agreement]:
    for first, second in combinations(arrays.scores, 2):
        both = arrays.scores[first].known & arrays.scores[second].known
        if both.any():
            x, y = arrays.scores[first].values[both], arrays.scores[second].values[both]
            marks = thresholds[first], thresholds[second]
            alike = float(np.mean((x >= marks[0]) == (y >= marks[1])))
            yield Agreement((first, second), marks, len(x), *statistics.correlations(x, y), alike)

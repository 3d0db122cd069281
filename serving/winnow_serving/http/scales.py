"""The range of each kind of scorer's scores."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass

from winnow.model.checkpoint import read_config
from winnow.scoring.plan import ScorerSpec


@dataclass(frozen=True)
class Scale:
    name: str  # of one score
    range: str
    activation: Callable[[float], float] = float  # takes a score to between 0 and 1
    bands: tuple[tuple[str, str], ...] = ()  # ranges of grades, and what the rubric says they mean


def scale_of(plan: ScorerSpec | None) -> Scale:
    """With no plan, the checker scores."""
    if plan and plan.readout == "critic":
        bands = tuple(re.findall(r"^\W*(\d+(?: ?[-–] ?\d+)?) ?: *(.+)", plan.rubric, re.MULTILINE))
        return Scale("grade", "from 1 to 10", lambda grade: (grade - 1) / 9, bands)
    if plan and plan.readout == "logprob":
        return Scale("log-probability", "at most 0", lambda total: math.exp(min(total, 0)))
    if plan and plan.readout == "outcome" and plan.head != "lm":
        labels = read_config(plan.folder).get("id2label") or "-+"
        if plan.head in ("v_head", "two-layer") or len(labels) == 1:
            return Scale("reward", "unbounded, higher is better", _sigmoid)
    return Scale("score", "from 0 to 1")


def _sigmoid(logit: float) -> float:
    return (1 + math.tanh(logit / 2)) / 2

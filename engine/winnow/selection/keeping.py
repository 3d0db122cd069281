"""What makes a solution good or bad. Exports and stopping rules both ask here, so they agree."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from winnow.config.export import DEFAULT_KEEP
from winnow.records import MALFORMED, Candidate, Decider, FinishReason, Verdict
from winnow.selection.verdicts import Bools
from winnow.store import Manifest

CRITIC_THRESHOLD = 7.0

BLANK = Candidate("", 0, "").solution_hash


@dataclass(slots=True)
class Outcome:
    """What is known of a candidate, without its text."""

    index: int
    finish_reason: FinishReason
    tokens: int | None
    solution_hash: str
    verdict: Verdict | None = None  # by `verdicts.verdict_of`
    answer_key: str | None = None
    score: float | None = None
    row: int = -1  # in the run's candidates
    check: Verdict | None = None  # what its check says
    decided_by: Decider | None = None

    @property
    def measured(self) -> bool:
        """Whether it counts in an accuracy. One whose check failed is left out, not wrong."""
        return self.verdict is not None and self.check is not None


@dataclass(frozen=True)
class Bar:
    """What a solution must clear."""

    min_score: float | None = None
    min_gap: float = 0.0

    def flaw(self, outcome: Outcome) -> str | None:
        """Why it is not kept, if it is not."""
        if flaw := flaw_before_scoring(outcome):
            return flaw
        if outcome.score is not None:
            too_low = self.min_score is not None and outcome.score < self.min_score
            return "scored too low" if too_low else None
        if self.min_score is not None:
            return "not scored"
        return None if outcome.verdict else "with neither reference nor score"

    def keeps(self, outcome: Outcome) -> bool:
        return self.flaw(outcome) is None

    def rejects(self, outcome: Outcome) -> bool:
        """Whether it can be a pair's bad half. One cut off or malformed may have been right."""
        if outcome.finish_reason not in ("stop", "loop") or outcome.solution_hash == BLANK:
            return False
        if outcome.verdict is not None:
            return outcome.verdict in ("incorrect", "no_answer")
        least = math.inf if self.min_score is None else self.min_score
        return outcome.score is not None and outcome.score < least

    def apart(self, chosen: Outcome, rejected: Outcome) -> bool:
        """Whether a kept and a rejected solution make a pair."""
        if chosen.solution_hash == rejected.solution_hash:
            return False
        if chosen.score is None or rejected.score is None:
            return self.min_gap == 0
        gap = chosen.score - rejected.score
        if chosen.verdict is None:  # the scores are the only evidence
            return gap > 0 and gap >= self.min_gap
        return self.min_gap == 0 or gap >= self.min_gap

    def best(self, outcomes: Iterable[Outcome]) -> list[Outcome]:
        """The distinct kept solutions, `ranked`."""
        return list(_distinct(ranked(filter(self.keeps, outcomes))))

    def worst(self, outcomes: Iterable[Outcome]) -> list[Outcome]:
        rejected = sorted(filter(self.rejects, outcomes), key=lambda o: _or(o.score, math.inf))
        return list(_distinct(rejected))


def ranked(outcomes: Iterable[Outcome]) -> list[Outcome]:
    """Highest score first, then in the order drawn."""
    return sorted(outcomes, key=lambda outcome: -_or(outcome.score, -math.inf))


def flaw_before_scoring(outcome: Outcome) -> str | None:
    """Why no score, however high, would get it kept."""
    if outcome.finish_reason != "stop":
        return "malformed" if outcome.finish_reason in MALFORMED else "cut off"
    if outcome.verdict == "undecided":
        return "undecided"
    if outcome.verdict not in (None, "correct"):
        return "wrong"
    return "blank" if outcome.solution_hash == BLANK else None


def may_be_kept(outcomes: pa.Table) -> Bools:
    """For each row, whether it has no `flaw_before_scoring`."""
    whole = pc.equal(outcomes["finish_reason"], "stop")
    right = pc.equal(outcomes["verdict"], "correct").fill_null(True)
    written = pc.not_equal(outcomes["solution_hash"], BLANK)
    return np.asarray(pc.and_(pc.and_(whole, right), written), dtype=np.bool_)


def default_keep(manifest: Manifest) -> int:
    return int(manifest.job.get("until_correct") or DEFAULT_KEEP)


def default_threshold(manifest: Manifest, scorer: str | None) -> float | None:
    """The job's own --min-score, else 7 for a critic, a judge's pass mark, or none."""
    if scorer is None:
        return None
    asked: float | None = manifest.job.get("min_score")
    if asked is not None and scorer == manifest.job.get("scorer"):
        return asked
    return own_threshold(manifest, scorer)


def own_threshold(manifest: Manifest, scorer: str) -> float | None:
    if scorer in manifest.judges:
        return manifest.judges[scorer].get("threshold")
    return CRITIC_THRESHOLD if manifest.scorers[scorer].get("readout") == "critic" else None


def _or(score: float | None, missing: float) -> float:
    return missing if score is None else score


def _distinct(outcomes: Iterable[Outcome]) -> Iterator[Outcome]:
    seen = set()
    for outcome in outcomes:
        if outcome.solution_hash not in seen:
            seen.add(outcome.solution_hash)
            yield outcome

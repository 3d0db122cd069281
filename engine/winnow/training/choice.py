"""What a round of the loop trains on, chosen by the critic, by the checker or at random."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from winnow.config.training import ImproveConfig
from winnow.data import write_rows
from winnow.selection import examples
from winnow.selection.critic import chance
from winnow.selection.keeping import Bar, Outcome, default_threshold
from winnow.selection.outcomes import by_problem, counted
from winnow.selection.pool import Pool
from winnow.selection.voting import ballot_weights, by_votes, top_scored
from winnow.store import Run

# Of the span of a run's scores: how far apart a pair must be that no reference vouches for.
_CLEAR_GAP = 0.25


@dataclass(frozen=True)
class DataStats:
    count: int
    # The shares that the checker finds correct, whoever chose. None without references.
    correct: float | None
    rejected_correct: float | None = None


@dataclass(frozen=True, slots=True)
class _Pick:
    problem: int
    outcomes: tuple[Outcome, ...]  # one solution, or the chosen and the rejected
    order: tuple[float, ...]  # under a cap, the lowest stay


@dataclass(frozen=True, slots=True)
class _Candidates:
    """A problem's candidates, which hold only what the selector may see."""

    position: int
    may_win: list[Outcome]
    may_lose: list[Outcome]
    least_gap: float = -math.inf


def _by_weighted_vote(
    outcomes: list[Outcome], weights: list[float]
) -> tuple[list[Outcome], list[Outcome]]:
    """Those that give the winning answer, and those that may be paired against them: the others,
    if that answer also has the most votes outright and the critic's top score. Else none."""
    winners = next(iter(by_votes(outcomes, weights)), [])
    plain = by_votes(outcomes)
    outright = plain[:1] == [winners] and all(len(one) < len(winners) for one in plain[1:])
    agreed = outright and any(one in winners for one in top_scored(outcomes))
    return winners, [one for one in outcomes if agreed and one not in winners]


class StageData:
    """Applies an export's rules to as much of each outcome as the selector may see."""

    def __init__(self, run: Run, config: ImproveConfig, *, hide_reference: bool) -> None:
        self._run, self._config, self._hidden = run, config, hide_reference
        self._pool, self._table = Pool(run, None), counted(run)
        [self._member] = self._pool.members
        self._bar = Bar()
        if config.by_critic:
            usual = default_threshold(run.manifest, run.scorer())
            self._bar = Bar(usual if config.min_score is None else config.min_score, config.min_gap)

    def write_solutions(self, out: Path) -> DataStats:
        picks = [
            _Pick(one.position, (seen,), (self._lot("cap", one.position, seen.index),))
            for one in self._problems()
            for seen in self._bar.best(one.may_win)[: self._config.keep]
        ]
        return self._write(out, picks, self._config.max_kept, ("completion",))

    def write_pairs(self, out: Path) -> DataStats:
        """A problem's best solution with its worst."""
        picks = []
        for one in self._problems():
            best, worst = self._bar.best(one.may_win), self._bar.worst(one.may_lose)
            if best and worst and self._bar.apart(best[0], worst[0]):
                scores = best[0].score, worst[0].score
                gap = 0.0 if scores[0] is None or scores[1] is None else scores[0] - scores[1]
                if gap >= one.least_gap:
                    order = -gap, self._lot("cap", one.position)
                    picks.append(_Pick(one.position, (best[0], worst[0]), order))
        return self._write(out, picks, self._config.max_pairs, ("chosen", "rejected"))

    def _problems(self) -> Iterator[_Candidates]:
        table, twins = self._table, self._pool.twins
        scores = table["score"].to_numpy().astype(float)  # NaN where there is none
        weights = ballot_weights(scores, np.asarray(table["problem"]))
        given = scores[~np.isnan(scores)]
        clear_gap = self._config.min_gap or _CLEAR_GAP * (np.ptp(given) if len(given) else 0)
        done = 0
        for position, outcomes in by_problem(table):
            seen = [self._seen(position, outcome) for outcome in outcomes]
            own, done = weights[done : done + len(seen)].tolist(), done + len(seen)
            if twins.numbers[self._run][position] in twins.disputed:
                continue
            if self._config.select == "critic" and seen[0].verdict is None:
                yield _Candidates(position, *_by_weighted_vote(seen, own), clear_gap)
            else:
                yield _Candidates(position, seen, seen)

    def _seen(self, problem: int, outcome: Outcome) -> Outcome:
        if self._config.select == "checker":
            return replace(outcome, score=None)
        if self._config.select == "random":
            return replace(outcome, verdict=None, score=self._lot(problem, outcome.index))
        alone = self._hidden or self._config.select == "critic-alone"
        return replace(outcome, verdict=None) if alone else outcome

    def _lot(self, *parts: object) -> float:
        return chance(self._member.prompt.seed, *parts)

    def _write(
        self, out: Path, picks: list[_Pick], most: int | None, names: tuple[str, ...]
    ) -> DataStats:
        picks = sorted(sorted(picks, key=lambda p: p.order)[:most], key=lambda p: p.problem)
        write_rows(out, self._rows(picks, names))
        truth = dict(zip(*self._table.select(["row", "verdict"]).to_pydict().values(), strict=True))
        checked = [pick.outcomes for pick in picks if truth[pick.outcomes[0].row]]
        sides = zip(*checked, strict=True)
        shares = [fmean(truth[one.row] == "correct" for one in side) for side in sides]
        return DataStats(len(picks), *shares) if shares else DataStats(len(picks), None)

    def _rows(self, picks: list[_Pick], names: tuple[str, ...]) -> Iterator[dict[str, Any]]:
        """In TRL's formats, as `winnow export` writes them."""
        problems = self._run.problems([pick.problem for pick in picks])
        for pick, problem in zip(picks, problems, strict=True):
            row = {"problem_id": problem.id, "prompt": examples.asked(self._member, problem)}
            candidates = self._run.candidates([outcome.row for outcome in pick.outcomes])
            replies = (examples.reply(self._member, problem, one, "inline") for one in candidates)
            yield row | dict(zip(names, replies, strict=True))

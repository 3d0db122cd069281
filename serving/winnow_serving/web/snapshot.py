"""A run as it stood at one moment, ready to be browsed. Text is read only for what is shown."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow.compute as pc

from winnow.answers.voting import tally
from winnow.records import Problem
from winnow.reports.arrays import (
    CORRECT,
    DECIDERS,
    NO_ANSWER,
    NO_REFERENCE,
    VERDICTS,
    CandidateArrays,
    flags,
)
from winnow.reports.build import load
from winnow.reports.references import agreed_against, stand_ins
from winnow.reports.scorers import thresholds_for
from winnow.reports.statistics import Bools, Ints
from winnow.store import Run
from winnow.store.rows import turn_from
from winnow_serving.web.cards import ENDINGS, Card, Opinion

FILTERS = {
    "all": "All",
    "disagree": "Critic and checker disagree",
    "unsolved": "None correct",
    "suspect": "Agree against the reference",
    "failed": "Failed",
}


@dataclass(frozen=True)
class Entry:
    """A problem's line in the list."""

    position: int
    problem: Problem
    candidates: int
    graded: int
    correct: int
    top_score: float | None
    disagreements: int
    failures: int
    stand_in: str | None  # a majority's answer, in place of a missing reference


@dataclass(frozen=True)
class Tally:
    answer: str
    verdict: str
    count: int


class Snapshot:
    def __init__(self, name: str, run: Run) -> None:
        self.loaded, self.run = load(name, run), run
        self.arrays = arrays = self.loaded.arrays
        self.thresholds = thresholds_for(run, arrays, {})
        self._starts = np.searchsorted(arrays.problem, np.arange(arrays.problems + 1))
        self._failure_rows = run.index.counted_rows("failures")  # in problem order
        keys = run.view("failures").read(["problem_id", "index"]).take(self._failure_rows)
        self._failure_starts = np.searchsorted(
            run.index.slots_of(keys) >> 32, np.arange(arrays.problems + 1)
        )
        self._disagrees = {n: _disagrees(arrays, n, least) for n, least in self.thresholds.items()}
        self._unsolved = (arrays.count(arrays.graded) > 0) & (arrays.count(arrays.correct) == 0)
        self._suspect = np.zeros(arrays.problems, dtype=bool)
        self._suspect[[arrays.problem[voters[0]] for voters, _ in agreed_against(arrays)]] = True
        self._stand_ins = {one.problem_id: one.answer for one in stand_ins(run, arrays)}
        self._label_rows = {
            name: arrays.scores[name].rows
            if name in arrays.scores
            else run.index.label_rows("judgments", name)
            for name in [*run.manifest.scorers, *run.manifest.judges]
        }
        self._matches = lru_cache(maxsize=16)(self._search)

    def select(self, query: str, scorer: str | None) -> dict[str, Ints]:
        """For each filter, the positions of the problems that pass it and hold the query."""
        everything = np.ones(self.arrays.problems, dtype=bool)
        found = self._matches(query) if query else everything
        passing = {
            "all": everything,
            "disagree": self.arrays.count(self._disagrees[scorer]) > 0 if scorer else ~everything,
            "unsolved": self._unsolved,
            "suspect": self._suspect,
            "failed": np.diff(self._failure_starts) > 0,
        }
        return {name: np.flatnonzero(found & passing[name]) for name in FILTERS}

    def _search(self, query: str) -> Bools:
        found = [np.zeros(0, dtype=bool)]
        for batch in self.run.view("problems").batches(["problem_id", "problem", "reference"]):
            hits = [pc.match_substring(texts, query, ignore_case=True) for texts in batch.columns]
            found.append(np.logical_or.reduce([flags(one) for one in hits]))
        return np.concatenate(found)[self.run.index.problem_rows]

    def entries(self, positions: Ints, scorer: str | None) -> list[Entry]:
        found = []
        for position, problem in zip(positions.tolist(), self.run.problems(positions), strict=True):
            own = slice(*self._starts[position : position + 2])
            verdicts = np.bincount(self.arrays.verdict[own], minlength=len(VERDICTS))
            scores = self.arrays.scores[scorer].values[own] if scorer else np.zeros(0)
            found.append(
                Entry(
                    position,
                    problem,
                    candidates=int(verdicts.sum()),
                    graded=int(verdicts[:NO_REFERENCE].sum()),
                    correct=int(verdicts[CORRECT]),
                    top_score=None if np.isnan(scores).all() else float(np.nanmax(scores)),
                    disagreements=int(self._disagrees[scorer][own].sum()) if scorer else 0,
                    failures=int(np.diff(self._failure_starts[position : position + 2])[0]),
                    stand_in=self._stand_ins.get(problem.id),
                )
            )
        return found

    def ranked(self, position: int, scorer: str | None, order: str) -> Ints:
        """A problem's candidates, as places in the arrays. `order` is score, index or disagree."""
        places = np.arange(*self._starts[position : position + 2])
        if scorer and order != "index":
            places = places[np.argsort(-self.arrays.scores[scorer].values[places], kind="stable")]
        if scorer and order == "disagree":
            places = places[np.argsort(~self._disagrees[scorer][places], kind="stable")]
        return places

    def vote(self, places: Ints, most: int) -> list[Tally]:
        """The commonest answers among these candidates."""
        answers = self.arrays.answer[places].tolist()
        top = tally(answer if answer >= 0 else None for answer in answers)[:most]
        speakers = places[[voters[0] for _, voters in top]]
        checks = self._rows("checks", self.arrays.check_row[speakers])
        return [
            Tally(check.get("answer") or "", VERDICTS[self.arrays.verdict[place]], int(count))
            for check, place, (count, _) in zip(checks, speakers, top, strict=True)
        ]

    def failures(self, position: int) -> list[dict[str, Any]]:
        own = slice(*self._failure_starts[position : position + 2])
        return self._rows("failures", self._failure_rows[own])

    def cards(self, places: Ints, scorer: str | None, failures: list[dict[str, Any]]) -> list[Card]:
        arrays, cards = self.arrays, []
        makers = sorted(self._label_rows, key=lambda name: name != scorer)
        opinions = [self._opinions(name, places) for name in makers]
        columns = ["index", "text", "reasoning", "tokens", "finish_reason", "turns"]
        candidates = self.run.view("candidates").take(arrays.row[places], columns).to_pylist()
        checks = self._rows("checks", arrays.check_row[places])
        for place, one, check, *own in zip(places, candidates, checks, *opinions, strict=True):
            facts = [
                one["tokens"] is not None and f"{one['tokens']:,} tokens",
                ENDINGS.get(one["finish_reason"]),
                _decided_by(arrays.decider[place], check.get("verifier")),
                not arrays.counted[place] and "past the stopping point",
            ]
            cards.append(
                Card(
                    f"#{one['index']}",
                    one["text"],
                    one["reasoning"],
                    VERDICTS[arrays.verdict[place]],
                    check.get("answer"),
                    check.get("reason"),
                    [fact for fact in facts if isinstance(fact, str)],
                    list(filter(None, own)),
                    [_failure_text(f) for f in failures if f["index"] == one["index"]],
                    list(map(turn_from, one["turns"] or ())),
                )
            )
        return cards

    def _opinions(self, maker: str, places: Ints) -> list[Opinion | None]:
        table = "judgments" if maker in self.run.manifest.judges else "scores"
        rows = self._rows(table, self._label_rows[maker][places])
        return [
            Opinion(
                maker,
                row["score"],
                row.get("critique") or row.get("reply"),
                row.get("distribution"),
                {rating["dimension"]: rating["score"] for rating in row.get("ratings") or ()},
                row.get("steps"),
                maker in self._disagrees and bool(self._disagrees[maker][place]),
            )
            if row
            else None
            for row, place in zip(rows, places, strict=True)
        ]

    def _rows(self, table: str, rows: Ints) -> list[dict[str, Any]]:
        """Empty where the row number is -1."""
        found = iter(self.run.view(table).take(rows[rows >= 0]).to_pylist())
        return [next(found) if row >= 0 else {} for row in rows]


def _disagrees(arrays: CandidateArrays, scorer: str, threshold: float) -> Bools:
    scores = arrays.scores[scorer]
    differs: Bools = (scores.values >= threshold) != arrays.correct
    return differs & scores.known & (arrays.verdict <= NO_ANSWER)


def _decided_by(decider: int, verifier: str | None) -> str | None:
    """The rules go without saying."""
    who = DECIDERS[decider] if decider >= 0 else "rules"
    if who == "majority":
        return "verdict against the majority's answer" + (f", by {verifier}" if verifier else "")
    return None if who == "rules" else f"verdict by {verifier or f'the {who}'}"


def _failure_text(row: dict[str, Any]) -> str:
    text = f"{row['maker'] or row['stage']} failed ({row['kind']}): {row['message']}"
    return f"{text}\n{row['reply']}" if row["reply"] else text

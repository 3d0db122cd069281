"""Of the twins among a job's problems, the one that is sampled."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from winnow.ingest.held import HeldProblems
from winnow.phrases import opening
from winnow.records import Problem
from winnow.selection.overlap.instructions import SOURCE, source_of
from winnow.selection.overlap.review import MatchRow, Review
from winnow.selection.overlap.twins import DISPUTED_REFERENCES, references_agree, twin_keys

log = logging.getLogger(__name__)

_NAMED = 5  # disputes named in a notice


class Twins:
    """Problems are known here by their place in the job's sources."""

    def __init__(self) -> None:
        self.skipped: set[int] = set()
        self._disputes = defaultdict[int, list[MatchRow]](list)  # by the sampled one's place

    def find(
        self, read: Callable[[], Iterable[Problem]], held: HeldProblems, review: Review
    ) -> None:
        """`read` gives the problems, under the run's ids, each time it is called."""
        firsts = _firsts(twin_keys(read(), review), held)
        places = np.flatnonzero(firsts != np.arange(len(firsts)))
        first_of = dict(zip(places.tolist(), firsts[places].tolist(), strict=True))
        if not first_of:
            return
        wanted = set(first_of.values())
        sampled = {at: _without_columns(one) for at, one in enumerate(read()) if at in wanted}
        for place, problem in enumerate(read()):
            if place not in first_of or problem.id in held.dropped:
                continue
            first = sampled[first_of[place]]
            agree = None in (problem.reference, first.reference) or references_agree(
                first.reference, problem.reference
            )
            if first.id in held.dropped and not agree:
                continue  # the user has settled the dispute for this one
            if problem.id not in held.by_id or problem.id == first.id:
                self.skipped.add(place)
            is_repeat = (problem.text, problem.reference) == (first.text, first.reference)
            if not is_repeat or source_of(problem) != source_of(first):
                pair = MatchRow.of(
                    "twin" if agree else "dispute", problem, first, source_of(first), 1
                )
                review.add(pair)
                if not agree:
                    self._disputes[first_of[place]].append(pair)

    def with_disputes(self, place: int, problem: Problem) -> Problem:
        """The run keeps them with the problem, since it does not hold the twins."""
        if place not in self._disputes:
            return problem
        others = list(dict.fromkeys(pair.reference for pair in self._disputes[place]))
        return replace(problem, extra={**problem.extra, DISPUTED_REFERENCES: others})

    def tell(self) -> None:
        if self.skipped:
            log.info("problems left out, as they repeat another: %d", len(self.skipped))
        if disputes := [pairs[0] for pairs in self._disputes.values()]:
            lines = "".join(f"\n  {_described(pair)}" for pair in disputes[:_NAMED])
            log.warning(
                "problems that come twice with different references: %d. Exports leave them out "
                "until you correct one and repeat this command%s",
                *(len(disputes), lines),
            )


def _firsts(keyed: Iterable[tuple[Problem, int]], held: HeldProblems) -> np.ndarray:
    """For each problem, the place of the twin that is sampled, which may be itself.

    That is one which the run knows already, or else the first that has a reference.
    """

    def rank(problem: Problem) -> int:
        if problem.id in held.by_id:
            return 0
        if problem.id in held.dropped:
            return 1
        return 2 if problem.reference is not None else 3

    rows = np.fromiter(((key, rank(one)) for one, key in keyed), np.dtype((np.int64, 2)))
    order = np.lexsort((rows[:, 1], rows[:, 0]))
    keys = rows[order, 0]
    firsts = np.empty(len(rows), np.int64)
    firsts[order] = order[np.searchsorted(keys, keys)]
    return firsts


def _without_columns(problem: Problem) -> Problem:
    return replace(problem, extra={SOURCE: source_of(problem)})


def _described(pair: MatchRow) -> str:
    sides = [
        (pair.other_id, pair.other_source, pair.other_reference),
        (pair.problem_id, pair.source, pair.reference),
    ]
    return f"{opening(pair.other_problem)!r}: " + ", but ".join(
        f"{name}{f' of {source}' if source else ''} has {str(reference)[:40]!r}"
        for name, source, reference in sides
    )

"""The problems that two runs share, and where the runs differ on them."""

from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from winnow.reports.arrays import VERDICTS
from winnow.reports.problems import in_common
from winnow.reports.statistics import Bools, Floats, Ints
from winnow.store.index import is_true
from winnow_serving.web.snapshot import Entry, Snapshot

PAIR_FILTERS = {
    "differ": "They differ",
    "first": "Only {0} solves",
    "second": "Only {1} solves",
    "votes": "The votes differ",
    "all": "All shared",
}


@dataclass(frozen=True)
class Side:
    """What one run made of a shared problem."""

    entry: Entry
    answer: str | None  # the commonest
    verdict: str | None


class Pair:
    """A shared problem goes by its number here. The widest gap in share correct comes first."""

    def __init__(self, first: Snapshot, second: Snapshot) -> None:
        self.runs = first, second
        ours, theirs = in_common(first.loaded.positions, second.loaded.positions)
        a, b = _share_correct(first)[ours], _share_correct(second)[theirs]
        gap = np.nan_to_num(np.abs(a - b))
        order = np.lexsort((ours, -gap.round(12)))
        self.positions = ours, theirs = ours[order], theirs[order]
        a, b, gap = a[order], b[order], gap[order]
        keys = first.answer_keys(first.winners[ours]), second.answer_keys(second.winners[theirs])
        # Two keys may name one answer, as when a verifier accepts both.
        votes = is_true(pc.not_equal(*keys)) & ~(_won(first)[ours] & _won(second)[theirs])
        self._passing = {"differ": (gap > 0) | votes}
        if not np.isnan(a - b).all():
            self._passing |= {"first": (a > 0) & (b == 0), "second": (a == 0) & (b > 0)}
        self._passing |= {"votes": votes, "all": np.ones(len(order), bool)}

    def __len__(self) -> int:
        return len(self.positions[0])

    def select(self, query: str) -> dict[str, Ints]:
        """For each filter that applies, the problems that pass it and hold the query."""
        (first, second), (ours, theirs) = self.runs, self.positions
        found = first.matching(query)[ours] | second.matching(query)[theirs]
        return {name: np.flatnonzero(found & passes) for name, passes in self._passing.items()}

    def number(self, position: int) -> int | None:
        """Of the problem at this position in the first run."""
        return next(iter(np.flatnonzero(self.positions[0] == position).tolist()), None)

    def rows(self, numbers: Ints) -> list[tuple[Side, Side]]:
        both = zip(self.runs, self.positions, strict=True)
        ours, theirs = (_sides(run, positions[numbers]) for run, positions in both)
        return list(zip(ours, theirs, strict=True))


def _share_correct(run: Snapshot) -> Floats:
    """NaN for a problem with no graded candidate."""
    arrays = run.arrays
    with np.errstate(invalid="ignore"):
        return arrays.count(arrays.graded & arrays.correct) / arrays.count(arrays.graded)


def _won(run: Snapshot) -> Bools:
    """For each problem, whether its commonest answer is correct."""
    right = np.append(run.arrays.graded & run.arrays.correct, False)  # which -1 looks up
    return np.asarray(right[run.winners])


def _sides(run: Snapshot, positions: Ints) -> list[Side]:
    winners = run.winners[positions]
    answers = iter(run.answers(winners[winners >= 0]))
    return [
        Side(entry, next(answers), VERDICTS[run.arrays.verdict[winner]])
        if winner >= 0
        else Side(entry, None, None)
        for entry, winner in zip(run.entries(positions, None), winners, strict=True)
    ]

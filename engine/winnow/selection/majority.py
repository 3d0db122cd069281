"""The answer that stands in for a missing reference: that of a clear majority of the samples.

A problem's samples all get their verdicts from it, and the stopping rules never see those.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow.compute as pc

from winnow.selection.keeping import Outcome
from winnow.selection.outcomes import by_problem, counted
from winnow.selection.verdicts import has_reference
from winnow.selection.voting import by_votes
from winnow.store import Run

FEWEST_VOTES = 3  # two samples that agree may well share a slip
_ROUNDING = 1e-9


def is_clear(votes: Any, samples: Any, share: float) -> Any:
    """Whether so many votes among so many samples are a majority. Also for arrays of them."""
    return (votes >= FEWEST_VOTES) & (votes >= share * samples - _ROUNDING)


def clear_majority(outcomes: Sequence[Outcome], share: float) -> list[Outcome]:
    """The candidates with the commonest answer, if they are at least `share` of all. Else none."""
    voters = next(iter(by_votes(outcomes)), [])
    return voters if is_clear(len(voters), len(outcomes), share) else []


def find_stand_ins(run: Run, share: float) -> dict[int, str]:
    """By problem position, the majority's answer in its commonest spelling."""
    table = counted(run)
    table = table.filter(~has_reference(run)[np.asarray(table["problem"])])
    table = table.filter(table["checked"])
    rows = np.asarray(table["check_row"])
    answers = run.view("checks").take(rows, ["answer"])[0].to_pylist()
    answer_of = dict(zip(table["row"].to_pylist(), answers, strict=True))
    found = {}
    for position, outcomes in by_problem(table):
        if not any(map(_graded_without_reference, outcomes)):
            spellings = Counter(answer_of[one.row] for one in clear_majority(outcomes, share))
            if spellings and (answer := spellings.most_common(1)[0][0]):
                found[position] = answer
    return found


def stand_ins(run: Run) -> dict[int, str]:
    """By problem position, the answers that the run's checks have taken for references."""
    table = run.outcomes().select(["problem", "check_row", "decided_by"])
    table = table.filter(pc.field("decided_by") == "majority")
    positions, firsts = np.unique(np.asarray(table["problem"]), return_index=True)
    rows = np.asarray(table["check_row"])[firsts]
    answers = run.view("checks").take(rows, ["reference"])[0].to_pylist()
    return dict(zip(positions.tolist(), answers, strict=True))


def goes_by_majority(outcomes: Sequence[Outcome]) -> bool:
    """Then the problem's verdicts measure agreement, and stay out of every accuracy."""
    return any(one.decided_by == "majority" for one in outcomes)


def _graded_without_reference(outcome: Outcome) -> bool:
    """As the user's own checker can."""
    return outcome.decided_by == "rules" and outcome.check in ("correct", "incorrect")

"""Who gave a run's verdicts, and the references that are missing or may be wrong."""

from collections.abc import Iterator

import numpy as np

from winnow.answers.voting import tally
from winnow.reports.arrays import CORRECT, DECIDERS, NO_REFERENCE, VERDICTS, CandidateArrays
from winnow.reports.figures import Decided, StandIn, SuspectReference
from winnow.reports.statistics import Bools, Ints
from winnow.selection import majority
from winnow.selection.majority import is_clear
from winnow.store import Run

NEARLY_ALL = 0.8  # of a problem's samples


def decided(arrays: CandidateArrays) -> list[Decided]:
    found = []
    for code, who in enumerate(DECIDERS):
        verdicts = arrays.verdict[(arrays.decider == code) & (arrays.verdict < NO_REFERENCE)]
        if len(verdicts):
            found.append(Decided(who, *np.bincount(verdicts, minlength=NO_REFERENCE).tolist()))
    return found


def agreed_against(arrays: CandidateArrays) -> Iterator[tuple[Ints, int]]:
    """For each problem whose samples nearly all give one answer that is not accepted: the places of
    those samples, and how many there are in all. One that was cut off with no answer has no say."""
    silent = (arrays.cut_off | arrays.looped | arrays.malformed) & (arrays.answer < 0)
    heard: Bools = arrays.graded & arrays.counted & ~silent
    samples, against = arrays.count(heard), arrays.count(heard & ~arrays.correct)
    places = np.flatnonzero(heard & is_clear(against, samples, NEARLY_ALL)[arrays.problem])
    for own in np.split(places, np.flatnonzero(np.diff(arrays.problem[places])) + 1):
        answers = (answer if answer >= 0 else None for answer in arrays.answer[own].tolist())
        for _, voters in tally(answers)[:1]:
            accepted = (arrays.verdict[own[voters]] == CORRECT).any()
            if is_clear(len(voters), len(own), NEARLY_ALL) and not accepted:
                yield own[voters], len(own)


def suspects(run: Run, arrays: CandidateArrays) -> list[SuspectReference]:
    """The strongest agreement first."""
    found = list(agreed_against(arrays))
    firsts = np.array([voters[0] for voters, _ in found], np.int64)
    answers = run.view("checks").take(arrays.check_row[firsts], ["answer"])[0].to_pylist()
    listed = [
        SuspectReference(
            problem.id,
            problem.reference,
            answer,
            VERDICTS[arrays.verdict[voters[0]]],
            len(voters),
            n,
        )
        for problem, answer, (voters, n) in zip(
            run.problems(arrays.problem[firsts]), answers, found, strict=True
        )
        if problem.reference is not None
    ]
    return sorted(listed, key=lambda one: (-one.votes / one.samples, -one.votes))


def stand_ins(run: Run, arrays: CandidateArrays) -> list[StandIn]:
    answers = majority.stand_ins(run) if arrays.by_majority.any() else {}
    agree, samples = arrays.count(arrays.counted & arrays.correct), arrays.count(arrays.counted)
    return [
        StandIn(run.index.problem_ids[at].as_py(), answer, int(agree[at]), int(samples[at]))
        for at, answer in answers.items()
    ]

"""The candidates that one verdict of the user's is for: those of a problem with equal answers."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow.compute as pc

from winnow.answers.settling import dispute_over
from winnow.records import Candidate, Check, Problem, Verdict
from winnow.selection.prompts import checked_text
from winnow.store import Run, RunWriter
from winnow.store.index import Ints
from winnow.store.overrides import StoredCheck, as_table, stored_checks
from winnow.store.schemas import USER


@dataclass(frozen=True)
class Answer:
    key: tuple[Hashable, ...]  # starts with the problem's id
    text: str  # as a verifier would be shown it, with its unit or the words around it
    checks: list[StoredCheck]  # of the candidates that give it


def equal_answers(run: Run, places: Ints) -> list[Answer]:
    """The answers of the candidates at these places in the run's index, each once.

    Answers are equal if a verifier would rule on them once, unless the rules accepted only one
    of them, or only one was cut off. A candidate that has a label of its own stands alone.
    """
    positions, wanted = run.index.slots >> 32, set(places.tolist())
    alike = defaultdict(list)
    for one in stored_checks(run, np.flatnonzero(np.isin(positions, positions[places]))):
        alone = one.by_user and not one.on_answer
        apart = ("label", one.place) if alone else one.accepted_by_rules
        alike[one.problem.id, apart, one.original.answer_key].append(one)
    answers: dict[Hashable, Answer] = {}
    for (name, apart, _), checks in alike.items():
        if wanted.isdisjoint(one.place for one in checks):
            continue  # so that their texts are not read
        candidates = run.candidates(run.index.rows[[one.place for one in checks]])
        for one, candidate in zip(checks, candidates, strict=True):
            compared, text = _as_compared(one.problem, candidate, one.original)
            key = name, apart, compared or one.place
            answers.setdefault(key, Answer(key, text, [])).checks.append(one)
    return [a for a in answers.values() if any(one.place in wanted for one in a.checks)]


def _as_compared(problem: Problem, candidate: Candidate, check: Check) -> tuple[Hashable, str]:
    """The key of its answer, or None if it has none, and the answer's text."""
    cut_off = candidate.finish_reason != "stop"
    problem = replace(problem, reference=problem.reference or check.reference)
    dispute = dispute_over(check, problem, checked_text(problem, candidate), cut_off)
    return ((cut_off, dispute.key), dispute.answer) if dispute else (None, check.answer or "")


class UserVerdicts:
    """The user's verdicts on answers, for the candidates that a job checks."""

    def __init__(self, run: Run) -> None:
        self._verdicts = {answer.key: verdict for answer, verdict in _decided_answers(run)}
        self._problems = {key[0] for key in self._verdicts}

    def on(self, problem: Problem, candidate: Candidate, check: Check) -> Verdict | None:
        if problem.id not in self._problems:
            return None
        key, _ = _as_compared(problem, candidate, check)
        return self._verdicts.get((problem.id, check.correct, key))

    def store(self, writer: RunWriter, checks: Iterable[tuple[Problem, Candidate, Check]]) -> None:
        """Call it before the checks are stored, so that a kill cannot leave one in their place."""
        rows, checker = [], str(writer.manifest.checker)
        for problem, candidate, check in checks:
            if verdict := self.on(problem, candidate, check):
                stored = StoredCheck.of(problem, candidate.subject, checker, check)
                rows.append(stored.overridden(verdict, on_answer=True))
        if rows:
            writer.replace_rows("checks", as_table(rows))


def _decided_answers(run: Run) -> Iterator[tuple[Answer, Verdict]]:
    """Those that the user has given a verdict on."""
    checkers = run.view("checks").read(["checker"], encoded=["checker"])[0]
    if not pc.any(pc.equal(checkers, USER)).as_py():
        return
    places = np.flatnonzero(run.index.label_rows("checks", USER) >= 0)
    decided = [one.place for one in stored_checks(run, places) if one.on_answer]
    for answer in equal_answers(run, np.array(decided, np.int64)):
        latest = max(answer.checks, key=lambda one: one.time)
        if latest.by_user:  # else a merge has brought in its withdrawal
            yield answer, latest.row["verdict"]


def extend_verdicts(writer: RunWriter) -> None:
    """Give the user's verdicts on answers to the equal answers that a merge has brought in."""
    rows = [
        one.overridden(verdict, on_answer=True)
        for answer, verdict in _decided_answers(writer.read())
        for one in answer.checks
        if not one.by_user
    ]
    writer.replace_rows("checks", as_table(rows))

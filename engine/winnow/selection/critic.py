"""A critic's training data: graded solutions, split by problem.

The training split has as many right solutions as wrong ones. The test split has every labelled
candidate of its problems, repeats too, so that a vote on it is the run's own.
"""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from winnow.config.export import NO_SCORER, ExportConfig
from winnow.config.training import CriticDataConfig
from winnow.data import Row, read_rows
from winnow.data.cells import as_text, is_blank
from winnow.errors import InputError
from winnow.records import MALFORMED, Problem, digest
from winnow.scoring.rubric import with_history
from winnow.selection.choosing import SPARE
from winnow.selection.exclusion import OVERLAPS, Exclusion
from winnow.selection.exported import Exported
from winnow.selection.filters import DISPUTED
from winnow.selection.keeping import Outcome
from winnow.selection.labels import CandidateFinder, read_truth
from winnow.selection.outcomes import by_problem, counted
from winnow.selection.overlap.instructions import SOURCE, source_of
from winnow.selection.pool import Member, Pool
from winnow.selection.prompts import reply_prefix
from winnow.store import Run

log = logging.getLogger(__name__)

LEAST_RIGHT_GRADE = 6  # the rubric's grades from here up mean a right result
# A verdict says nothing of the method, so it gets the milder grade of the rubric's outer bands.
_RIGHT_GRADE, WRONG_GRADE = 9, 2


@dataclass(frozen=True, slots=True)
class Label:
    grade: int
    critique: str | None = None

    @property
    def correct(self) -> bool:
        return self.grade >= LEAST_RIGHT_GRADE


@dataclass(frozen=True, slots=True)
class _Graded:
    problem: int  # its position in the run
    outcome: Outcome
    label: Label


def chance(*parts: object) -> float:
    """A number in [0, 1) that depends on `parts` alone."""
    return (int(digest(*map(str, parts)), 16) >> 11) / 2**53


def read_label(row: Row) -> Label:
    """From a `grade` of 1 to 10, else from `correct`; with the `critique`, if there is one."""
    critique = row.values.get("critique")
    critique = None if is_blank(critique) else as_text(critique)
    grade, correct = row.values.get("grade"), read_truth(row, ("correct",))
    grade = None if is_blank(grade) else str(as_text(grade)).strip()
    if grade is None:
        if correct is None:
            raise row.error("a label needs a grade from 1 to 10, or correct as true or false")
        return Label(_RIGHT_GRADE if correct else WRONG_GRADE, critique)
    if grade.removesuffix(".0") not in map(str, range(1, 11)):
        raise row.error(f"grade must be a whole number from 1 to 10, not {row.values['grade']!r}")
    label = Label(int(float(grade)), critique)
    if correct is not None and correct != label.correct:
        raise row.error(
            f"grade {label.grade} contradicts correct: {str(correct).lower()}. "
            f"Grades from {LEAST_RIGHT_GRADE} up mean a right result"
        )
    return label


class CriticRows:
    """Each run is balanced by itself, so that a model's style does not give the grade away."""

    def __init__(
        self, pool: Pool, config: ExportConfig, data: CriticDataConfig, account: Exported
    ) -> None:
        self._pool, self._account, self._encoding = pool, account, config.encoding
        self._scorer, self._labels, self._test_share = config.scorer, data.labels, data.test_share
        if config.scorer == NO_SCORER:
            self._scorer, self._labels = None, data.labels or "verdicts"
        self._has_sources = any(member.names_sources for member in pool.members)
        self._has_stand_ins = any(member.stand_ins for member in pool.members)

    def rows(self, exclusion: Exclusion) -> Iterator[dict[str, Any]]:
        pool, written = self._pool, set[int]()
        why_not = dict.fromkeys(pool.twins.disputed, DISPUTED)  # by a problem's number in the pool
        for run, numbers in pool.twins.numbers.items():
            problems = zip(numbers.tolist(), run.problems(), strict=True)
            why_not |= {number: OVERLAPS for number, one in problems if exclusion.excludes(one)}
        for member in pool.members:
            run, numbers = member.run, pool.twins.numbers[member.run].tolist()
            grader = _grader(run, self._labels, self._scorer)
            draws = (chance("test", pool.twins.first_ids[number]) for number in numbers)
            held_out = {position for position, draw in enumerate(draws) if draw < self._test_share}
            chosen = self._choose(member, grader, list(map(why_not.get, numbers)), held_out)
            problems_of_rows = run.problems([one.problem for one in chosen])
            for one, problem in zip(chosen, problems_of_rows, strict=True):
                split = "test" if one.problem in held_out else "train"
                yield self._row(member, problem, one, grader, split)
            written.update(numbers[one.problem] for one in chosen)
        self._account.problems = len(written)

    def _choose(
        self, member: Member, grader: str | None, why_not: list[str | None], held_out: set[int]
    ) -> list[_Graded]:
        """`why_not` and `held_out` go by a problem's position."""
        run, account, source = member.run, self._account, grader or self._labels or "verdicts"
        log.info("critic data: labels from %s", source)
        if source not in account.graded_by:
            account.graded_by.append(source)
        account.left_out[SPARE] += int((~member.marked[1]).sum())
        graded = []
        for one in _graded(run, self._labels, grader, self._encoding, why_not):
            if isinstance(one, str):
                account.left_out[one] += 1
            else:
                graded.append(one)
        train = _balanced([one for one in graded if one.problem not in held_out])
        if not train:
            right = sum(one.label.correct for one in graded)
            where = "after --exclude" if OVERLAPS in why_not else "in all"
            raise InputError(
                f"{run.path}: a critic needs right and wrong solutions among its training problems"
                f", and the run has {right} labelled right and {len(graded) - right} wrong {where}"
            )
        test = [one for one in graded if one.problem in held_out]
        log.info("critic data: %d to train on, half right; %d held out", len(train), len(test))
        chosen = sorted(train + test, key=lambda one: (one.problem, one.outcome.index))
        account.kept += len(chosen)
        account.left_out["duplicate, or beyond the balance"] += len(graded) - len(chosen)
        decided = (one.outcome for one in chosen if one.outcome.verdict)
        account.decided_by.update(one.decided_by for one in decided if one.decided_by)
        return chosen

    def _row(
        self, member: Member, problem: Problem, one: _Graded, grader: str | None, split: str
    ) -> dict[str, Any]:
        at, pool, is_judge = one.outcome.row, self._pool, grader in member.run.manifest.judges
        [candidate] = member.run.candidates([at])
        table, words = ("judgments", "reply") if is_judge else ("scores", "critique")
        row = {
            "problem_id": problem.id,
            "index": candidate.index,
            "problem": with_history(problem),
            "reference": problem.reference,
            "response": reply_prefix(problem) + candidate.solution,
            "extracted": member.answer(at),
            "grade": one.label.grade,
            "correct": one.label.correct,
            "critique": one.label.critique or member.label(at, table, grader, words),
        }
        if candidate.model or pool.several:
            row["model"] = pool.model_name(candidate.model) if candidate.model else member.name
            self._account.models[row["model"]] += 1
        row["split"] = split
        if self._has_sources:
            row[SOURCE] = source_of(problem)
        if self._has_stand_ins:
            row["majority_reference"] = member.stand_ins.get(one.problem, "")
        return row | {"run": member.name} if pool.several else row


def _grader(run: Run, labels: str | None, scorer: str | None) -> str | None:
    """The judge or critic whose grades are the labels, if any."""
    if labels not in (None, "grades"):
        if scorer:
            raise InputError(f"--scorer has no part in --labels {labels}")
        return None
    grading = run.manifest.grading_judges
    if scorer is None and (grading or labels is None):
        return grading[-1] if grading else None
    name = run.scorer(scorer)
    if name is None:
        raise InputError(f"{run.path} has no grades: run `winnow judge`, or use --labels verdicts")
    if name not in grading and run.manifest.scorers[name].get("readout") != "critic":
        raise InputError(f"{name} gives no grades from 1 to 10: use --labels verdicts")
    return name


def _graded(
    run: Run,
    labels: str | None,
    grader: str | None,
    encoding: str | None,
    why_not: Sequence[str | None],
) -> Iterator[_Graded | str]:
    """Each candidate with its label, or why it has none."""
    from_file = labels not in (None, "grades", "verdicts")
    own = _read_labels(run, str(labels), encoding) if from_file else None
    for position, outcomes in by_problem(counted(run, grader)):
        for outcome in outcomes:
            label = why_not[position] or (
                _label_from_run(outcome, grader)
                if own is None
                else own.get(outcome.row, "with no label")
            )
            yield label if isinstance(label, str) else _Graded(position, outcome, label)


def _label_from_run(outcome: Outcome, grader: str | None) -> Label | str:
    """A candidate's label, or why it has none."""
    right = {"correct": True, "incorrect": False, "no_answer": False}.get(outcome.verdict or "")
    if outcome.finish_reason != "stop":
        return "malformed" if outcome.finish_reason in MALFORMED else "cut off"
    if grader is None:
        if right is None:
            return "with no verdict"
        return Label(_RIGHT_GRADE if right else WRONG_GRADE)
    if outcome.score is None:
        return "with no grade"
    if not 1 <= round(outcome.score, 3) <= 10:
        raise InputError(f"{grader} gave {outcome.score:g}, which is no grade from 1 to 10")
    label = Label(int(outcome.score + 0.5))
    return label if right in (None, label.correct) else "whose grade contradicts their verdict"


def _read_labels(run: Run, source: str, encoding: str | None) -> dict[int, Label]:
    """The user's labels, by the candidate's row."""
    finder, labels = CandidateFinder(run), dict[int, Label]()
    for row in read_rows(source, encoding):
        place = finder.find(row)
        label = read_label(row)
        if place is not None and labels.setdefault(int(run.index.rows[place]), label) != label:
            raise row.error("this candidate has another label already")
    return labels


def _balanced(graded: list[_Graded]) -> list[_Graded]:
    """Distinct solutions, half of them right.

    They are matched within each problem first, so that its difficulty does not give the grade away.
    """

    def shuffled(some: list[_Graded]) -> list[_Graded]:
        return sorted(some, key=lambda one: chance(one.problem, one.outcome.index))

    chosen: list[_Graded] = []
    spare_right: list[_Graded] = []
    spare_wrong: list[_Graded] = []
    for _, group in groupby(graded, lambda one: one.problem):
        distinct = {one.outcome.solution_hash: one for one in shuffled(list(group))}.values()
        right = [one for one in distinct if one.label.correct]
        wrong = [one for one in distinct if not one.label.correct]
        pairs = min(len(right), len(wrong))
        chosen += right[:pairs] + wrong[:pairs]
        spare_right += right[pairs:]
        spare_wrong += wrong[pairs:]
    pairs = min(len(spare_right), len(spare_wrong))
    return chosen + shuffled(spare_right)[:pairs] + shuffled(spare_wrong)[:pairs]

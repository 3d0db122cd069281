"""The stages that give scores: a critic's, in one pass or in writing, and a judge's."""

from abc import abstractmethod
from dataclasses import replace
from typing import TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa

from winnow.config.models import CRITIC, JUDGE, Role
from winnow.judging.judge import EMPTY
from winnow.pipeline.asking import AskOnce
from winnow.pipeline.stages.base import LabelStage
from winnow.pipeline.state import ProblemState, Sample
from winnow.plan.build import Plan
from winnow.records import Candidate, Failure, Group, Judgment, Problem, Score
from winnow.selection.keeping import Outcome, flaw_before_scoring, may_be_kept
from winnow.selection.prompts import reply_prefix
from winnow.selection.rules import Stopping
from winnow.selection.verdicts import Bools
from winnow.store import Run

Grade = TypeVar("Grade", Score, Judgment)
Graded = list[tuple[Sample, Grade | Failure]]


class GradeStage(LabelStage[Grade]):
    """Each distinct text of a problem is graded once."""

    role: Role

    def __init__(self, plan: Plan, run: Run) -> None:
        super().__init__(plan, run)
        self.backends, self.maker = plan.graders[self.role].backends, plan.graders[self.role].name
        self._decides = plan.decider is self.role
        self._only_keepable = plan.job.work.score_only == "correct"
        self._asked: WeakKeyDictionary[ProblemState, AskOnce[Grade, Sample]] = WeakKeyDictionary()

    @classmethod
    def is_in(cls, plan: Plan) -> bool:
        return plan.scores_by(cls.role)

    @abstractmethod
    def shown(self, problem: Problem, candidate: Candidate) -> str:
        """What the grader reads of a candidate."""

    def known(self, sample: Sample) -> Grade | Failure | None:
        """The sample's result, if it needs no grader."""
        return None

    def repeated(self, grade: Grade) -> Grade:
        """The grade of a candidate that repeats a graded text."""
        return grade

    def wants(self, outcome: Outcome) -> bool:
        return not (self._only_keepable and flaw_before_scoring(outcome))

    def may_want(self, outcomes: pa.Table, changing: Bools) -> Bools:
        return may_be_kept(outcomes) | changing | (not self._only_keepable)

    def decides(self, outcome: Outcome, stopping: Stopping) -> bool:
        graded = outcome.verdict is not None
        hopeless = graded and flaw_before_scoring(outcome)
        return self._decides and not hopeless and stopping.reads_scores(graded)

    def screen(self, samples: list[Sample]) -> tuple[list[Sample], Graded[Grade]]:
        asked = self._asked.setdefault(samples[0].state, AskOnce())
        ask, answered = [], list[tuple[Sample, Grade | Failure]]()
        for sample in samples:
            if grade := asked.answer(sample.text_hash):
                answered.append((sample, self.repeated(grade)))
            elif known := self.known(sample):
                answered.append((sample, known))
            elif asked.is_first(sample.text_hash, sample):
                ask.append(sample)
        return ask, answered

    def spread(self, results: Graded[Grade]) -> Graded[Grade]:
        return results + [
            (repeat, result if isinstance(result, Failure) else self.repeated(result))
            for sample, result in results
            for repeat in self._asked[sample.state].answered(sample.text_hash, result)
        ]

    def pack(self, samples: list[Sample]) -> Group:
        problem = samples[0].state.problem
        texts = [self.shown(problem, sample.candidate) for sample in samples if sample.candidate]
        return Group(replace(problem, extra={}), texts)

    def apply(self, label: Grade, outcome: Outcome, sample: Sample) -> None:
        if self._decides:
            outcome.score = label.value if isinstance(label, Score) else label.score


class ScoreStage(GradeStage[Score]):
    name = kind = "score"
    role = CRITIC

    def __init__(self, plan: Plan, run: Run) -> None:
        super().__init__(plan, run)
        # In one pass, a problem's candidates share their prefix in one batch.
        self.together = self.whole_groups = plan.job.scoring.critique == "one-pass"

    def shown(self, problem: Problem, candidate: Candidate) -> str:
        with_reasoning = self.plan.job.work.score_reasoning
        return reply_prefix(problem) + (
            candidate.full_text if with_reasoning else candidate.solution
        )


class JudgeStage(GradeStage[Judgment]):
    """A text that an earlier job paid for is not bought again either."""

    name = kind = "judge"
    role = JUDGE

    def __init__(self, plan: Plan, run: Run) -> None:
        super().__init__(plan, run)
        self._stored = StoredGrades(run, self.maker)

    def shown(self, problem: Problem, candidate: Candidate) -> str:
        return judged_text(problem, candidate.solution) or ""

    def known(self, sample: Sample) -> Judgment | Failure | None:
        if not (sample.candidate and sample.candidate.solution.strip()):
            return EMPTY
        return self._stored.copy_for(sample.state.position, sample.text_hash)

    def repeated(self, grade: Judgment) -> Judgment:
        return as_copy(grade)


class StoredGrades:
    """A judge's grades in the run as it stood, by problem and text."""

    def __init__(self, run: Run, judge: str) -> None:
        rows = run.index.label_rows("judgments", judge)
        graded = np.flatnonzero(rows >= 0)
        self._view, self._rows = run.view("judgments"), rows[graded]
        self._problems = run.index.slots[graded] >> 32
        self._hashes = run.index.hashes.take(graded)

    def copy_for(self, position: int, text_hash: str) -> Judgment | None:
        first, end = np.searchsorted(self._problems, [position, position + 1]).tolist()
        hashes = self._hashes[first:end].to_pylist()
        if text_hash not in hashes:
            return None
        [row] = self._view.take([self._rows[first + hashes.index(text_hash)]]).to_pylist()
        ratings = {one["dimension"]: one["score"] for one in row["ratings"]}
        return as_copy(Judgment(row["score"], row["reply"], ratings))


def as_copy(judgment: Judgment) -> Judgment:
    """For a candidate that repeats a graded text, and so cost nothing."""
    return replace(judgment, prompt_tokens=0, completion_tokens=0)


def judged_text(problem: Problem, answer: str) -> str | None:
    """What a judge is shown of a candidate. None if that is nothing."""
    return reply_prefix(problem) + answer if answer.strip() else None

"""The check stage."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from winnow.answers import TIME_OUT_REASONS
from winnow.ingest.equal_answers import UserVerdicts
from winnow.pipeline.stages.base import LabelStage
from winnow.pipeline.state import Sample
from winnow.plan.build import Plan
from winnow.plan.graders import checker_backends
from winnow.records import Check, Failure, Group
from winnow.selection.keeping import Outcome
from winnow.selection.prompts import checked_text
from winnow.selection.verdicts import Bools, verdict_of
from winnow.store import Run, RunWriter


class CheckStage(LabelStage[Check]):
    name = kind = "check"
    labels_uncounted = True  # a check is cheap, and a later job's rule may count the sample

    def __init__(self, plan: Plan, run: Run) -> None:
        super().__init__(plan, run)
        self.backends, self.maker = checker_backends(plan.job.checking), str(plan.checker)
        self._users = UserVerdicts(run)

    @classmethod
    def is_in(cls, plan: Plan) -> bool:
        return plan.checker is not None

    def labelled(self, run: Run, outcomes: pa.Table) -> Bools:
        checked = np.array(outcomes["checked"])
        if self.plan.job.work.retry_failed:
            undecided = np.flatnonzero(pc.equal(outcomes["check"], "undecided").fill_null(False))
            rows = np.asarray(outcomes["check_row"].take(undecided))
            reasons = run.view("checks").take(rows, ["reason"])["reason"].to_pylist()
            checked[undecided] = [not (why or "").startswith(TIME_OUT_REASONS) for why in reasons]
        return checked

    def write(self, writer: RunWriter, results: list[tuple[Sample, Check | Failure]]) -> None:
        self._write_users(writer, results)
        redone = {sample for sample, _ in results if sample.outcome and sample.outcome.check}
        super().write(writer, [result for result in results if result[0] not in redone])
        if redone:
            labels = [(sample.subject, check) for sample, check in results if sample in redone]
            writer.replace_labels("check", self.maker, labels)

    def _write_users(
        self, writer: RunWriter, results: list[tuple[Sample, Check | Failure]]
    ) -> None:
        checks = (
            (sample.state.problem, sample.candidate, check)
            for sample, check in results
            if sample.candidate and isinstance(check, Check)
        )
        self._users.store(writer, checks)

    def pack(self, samples: list[Sample]) -> Group:
        problem = samples[0].state.problem
        candidates = [sample.candidate for sample in samples if sample.candidate]
        cut_off = [candidate.finish_reason != "stop" for candidate in candidates]
        return Group(problem, [checked_text(problem, one) for one in candidates], cut_off)

    def apply(self, label: Check, outcome: Outcome, sample: Sample) -> None:
        problem, candidate = sample.state.problem, sample.candidate
        if candidate and (verdict := self._users.on(problem, candidate, label)):
            label = replace(label, verdict=verdict, decided_by="user")
        sample.check, outcome.decided_by = label, label.decided_by
        outcome.answer_key, outcome.check = label.answer_key, label.verdict
        outcome.verdict = verdict_of(label.verdict, problem.reference is not None)

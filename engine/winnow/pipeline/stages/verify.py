"""The verify stage: a model rules on the answers that the rules left open."""

from collections.abc import Hashable
from dataclasses import replace
from functools import cached_property, lru_cache
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from winnow.answers.settling import Dispute, ruling_of
from winnow.config.models import VERIFIER
from winnow.pipeline.stages.base import LabelStage
from winnow.pipeline.state import ProblemState, Sample
from winnow.pipeline.verifier import Verifier, VerifierCase
from winnow.plan.build import Plan
from winnow.records import Check, Failure, Group, Judgment, Problem, Subject
from winnow.selection.keeping import Outcome
from winnow.selection.prompts import checked_text
from winnow.selection.verdicts import Bools
from winnow.store import Run, RunWriter
from winnow.store.index import Ints, or_null
from winnow.store.rows import check_from

Rulings = list[tuple[Sample, Judgment | Failure]]

_NOTHING = Failure("empty", "there is no reference or no answer, so the verifier was not asked")
_CACHED_PROBLEMS = 256


class StoredChecks:
    """The run's checks as they stood when the job began."""

    def __init__(self, run: Run, verifier: str) -> None:
        self._run, self._verifier = run, verifier
        self.rulings = lru_cache(_CACHED_PROBLEMS)(self._rulings)

    @cached_property
    def _rows(self) -> Ints:
        return self._run.index.label_rows("checks", self._run.manifest.checker)

    @cached_property
    def verifiers(self) -> pa.ChunkedArray:
        """For each candidate, the model that settled it, or null."""
        return self._run.view("checks").read(["verifier"])[0].take(or_null(self._rows))

    @cached_property
    def own(self) -> Bools:
        """For each candidate, whether this verifier settled it."""
        return np.asarray(pc.equal(self.verifiers, self._verifier).fill_null(False), np.bool_)

    def of(self, sample: Sample) -> Check:
        slot = np.array([(sample.state.position << 32) + sample.index])
        return self._read(self._rows[self._run.index.find(slot)])[0]

    def _rulings(self, position: int) -> dict[Hashable, Judgment]:
        """This verifier's, on one problem, by the keys of their disputes."""
        own = slice(*np.searchsorted(self._run.index.slots, [position << 32, position + 1 << 32]))
        return {
            Dispute.of(one.reference, one.answer or "", one.answer_key).key: ruling_of(one)
            for one in self._read(self._rows[own][self.own[own]])
        }

    def _read(self, rows: Ints) -> list[Check]:
        found = self._run.view("checks").take(rows).to_pylist() if len(rows) else []
        return list(map(check_from, found))


class VerifyStage(LabelStage[Judgment]):
    """Each distinct answer to a problem costs one call, over all of the run's jobs.

    It also takes what another verifier settled, so that one model's rulings count.
    """

    name, kind = "verify", "check"

    def __init__(self, plan: Plan, run: Run) -> None:
        super().__init__(plan, run)
        self.backends, self.maker = plan.graders[VERIFIER].backends, plan.graders[VERIFIER].name
        self._stored, self._referral = StoredChecks(run, self.maker), plan.referral
        self._verifiers = WeakKeyDictionary[ProblemState, Verifier[Sample]]()
        self._cases: dict[Sample, VerifierCase[Sample]] = {}  # of the samples at this stage

    @classmethod
    def is_in(cls, plan: Plan) -> bool:
        return VERIFIER in plan.graders

    def labelled(self, run: Run, outcomes: pa.Table) -> Bools:
        """It also leaves alone the user's verdicts, and stored rulings of an equivalence judge."""
        final = np.asarray(pc.is_in(outcomes["decided_by"], pa.array(["user", "model"])), np.bool_)
        return self._stored.own | (final & np.asarray(self._stored.verifiers.is_null(), np.bool_))

    def may_want(self, outcomes: pa.Table, changing: Bools) -> Bools:
        referred = pc.is_in(outcomes["check"], pa.array(self._referral.verdicts))
        return np.asarray(pc.or_(referred, self._stored.verifiers.is_valid()), np.bool_) | changing

    def wants(self, outcome: Outcome) -> bool:
        graded = outcome.verdict is not None or outcome.decided_by == "majority"
        referred = self._referral.covers(outcome.check, outcome.finish_reason != "stop")
        who = outcome.decided_by
        return graded and who != "user" and (referred or who == "model")

    def screen(self, samples: list[Sample]) -> tuple[list[Sample], Rulings]:
        ask, answered = [], Rulings()
        for sample in samples:
            state, candidate = sample.state, sample.candidate
            assert candidate
            sample.check = sample.check or self._stored.of(sample)
            verifier = self._verifiers.setdefault(state, Verifier(self._referral))
            text, cut_off = (
                checked_text(state.problem, candidate),
                candidate.finish_reason != "stop",
            )
            if not (
                case := verifier.case(sample, _as_checked(sample), text, cut_off, sample.check)
            ):
                answered.append((sample, _NOTHING))
                continue
            self._cases[sample] = case
            case.ruling = self._stored.rulings(state.position).get(case.dispute.key)
            if verifier.needs_call(case):
                ask.append(sample)
            elif case.ruling:
                answered.append((sample, case.ruling))
        return ask, answered

    def spread(self, results: Rulings) -> Rulings:
        return [
            (case.owner, ruling)
            for sample, ruling in results
            for case in self._verifiers[sample.state].ruled(self._cases[sample], ruling)
        ]

    def pack(self, samples: list[Sample]) -> Group:
        cases = [self._cases[sample] for sample in samples]
        return Group(cases[0].problem, [case.dispute.answer for case in cases])

    def write(self, writer: RunWriter, results: Rulings) -> None:
        labels: list[tuple[Subject, Check | Failure]] = []
        for sample, _ in results:
            case = self._cases.pop(sample, None)
            labels.append((sample.subject, result := case.result() if case else _NOTHING))
            if isinstance(result, Check):
                sample.check = result
        writer.settle_checks(self.maker, labels)

    def apply(self, label: Judgment, outcome: Outcome, sample: Sample) -> None:
        assert sample.check
        outcome.check, outcome.decided_by = sample.check.verdict, sample.check.decided_by
        outcome.verdict = outcome.verdict and outcome.check  # the rules see no majority's verdict


def _as_checked(sample: Sample) -> Problem:
    """The problem with the reference that the sample's check saw, which may be a majority's."""
    problem, check = sample.state.problem, sample.check
    stand_in = check.reference if check and check.decided_by == "majority" else None
    return replace(problem, reference=stand_in or problem.reference, extra={})

"""The stage of a judge that compares. It needs all of a problem's samples, so it runs last."""

import json
from dataclasses import replace

import numpy as np
import pyarrow as pa

from winnow.config.models import JUDGE
from winnow.pipeline.stages.base import LabelStage, StoredCounts
from winnow.pipeline.state import Sample
from winnow.plan.build import Plan
from winnow.records import Failure, Group, Pick
from winnow.selection.outcomes import counting, failed_indices
from winnow.selection.picks import contenders, current_picks, set_hash
from winnow.selection.prompts import reply_prefix
from winnow.selection.verdicts import Bools
from winnow.store import Run, RunWriter

Picks = list[tuple[Sample, Pick | Failure]]


def unpicked(run: Run, judge: str | None, *, retry_failed: bool) -> Bools:
    """The candidates of the problems that need a pick. A new sample ends an earlier failure."""
    counts, slots = counting(run), run.index.slots
    wanted = counts & ~current_picks(run, judge, counts)[0]
    if retry_failed:
        return wanted
    failures = failed_indices(run, "judge", judge or "")
    new = slots[counts & (run.index.label_rows("judgments", judge) < 0)]
    last = {slot >> 32: slot & 0xFFFFFFFF for slot in new.tolist()}
    given_up = [at for at, failed in failures.items() if last.get(at) in failed]
    return wanted & ~np.isin(slots >> 32, given_up)


class SelectStage(LabelStage[Pick]):
    """One sample goes to the judge for all of its problem's. Each gets a row of the pick.

    A failure is stored with that one alone: the last of those that no earlier pick has seen.
    """

    name = kind = "judge"

    def __init__(self, plan: Plan, run: Run) -> None:
        super().__init__(plan, run)
        self.backends, self.maker = plan.graders[JUDGE].backends, plan.graders[JUDGE].name
        self._samples: dict[Sample, list[Sample]] = {}  # by the one that went
        self._is_new = np.zeros(len(run.view("candidates")), np.bool_)  # by row
        self._is_new[run.index.rows] = run.index.label_rows("judgments", self.maker) < 0

    def labelled(self, run: Run, outcomes: pa.Table) -> Bools:
        return np.zeros(len(outcomes), np.bool_)  # its goal holds only the `unpicked`

    def screen(self, samples: list[Sample]) -> tuple[list[Sample], Picks]:
        new = [one for one in samples if one.outcome and self._is_new[one.outcome.row]]
        self._samples[last := (new or samples)[-1]] = samples
        if len(shown := _contenders(samples)) > 1:
            last.size = sum(sample.size for sample in samples)
            return [last], []
        return [], self.spread([(last, Pick(shown[0].index if shown else None))])

    def pack(self, samples: list[Sample]) -> Group:
        problem = samples[0].state.problem
        solutions = [
            (one.index, reply_prefix(problem) + one.candidate.solution)
            for one in _contenders(self._samples[samples[0]])
            if one.candidate
        ]
        return Group(replace(problem, reference=None, extra={}), [json.dumps(solutions)])

    def spread(self, results: Picks) -> Picks:
        spread: Picks = []
        for last, pick in results:
            samples = self._samples[last]
            if isinstance(pick, Pick):
                pick = replace(pick, among=set_hash(one.text_hash for one in samples))
            spread += [(sample, pick) for sample in samples]
        return spread

    def store(self, writer: RunWriter, results: Picks) -> StoredCounts:
        went = {one for one, _ in results if self._samples.pop(one, None)}
        return super().store(writer, [r for r in results if r[0] in went or isinstance(r[1], Pick)])

    def write(self, writer: RunWriter, results: Picks) -> None:
        writer.replace_labels("judge", self.maker, [(one.subject, pick) for one, pick in results])


def _contenders(samples: list[Sample]) -> list[Sample]:
    by_index = {sample.index: sample for sample in samples}
    return [by_index[one.index] for one in contenders([s.outcome for s in samples if s.outcome])]

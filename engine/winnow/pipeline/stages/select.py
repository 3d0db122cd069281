"""The stage of a judge that compares. It needs all of a problem's samples, so it runs last."""

import json
from dataclasses import replace

import numpy as np
import pyarrow as pa

from winnow.config.models import JUDGE
from winnow.pipeline.stages.base import LabelStage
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
    failed = np.isin(slots, [(at << 32) + index for at, own in failures.items() for index in own])
    is_new = counts & ~failed & (run.index.label_rows("judgments", judge) < 0)
    given_up = np.setdiff1d(slots[failed] >> 32, slots[is_new] >> 32)
    return wanted & ~np.isin(slots >> 32, given_up)


class SelectStage(LabelStage[Pick]):
    """A problem's first sample goes to the judge for all of them, and each gets a row."""

    name = kind = "judge"

    def __init__(self, plan: Plan, run: Run) -> None:
        super().__init__(plan, run)
        self.backends, self.maker = plan.graders[JUDGE].backends, plan.graders[JUDGE].name
        self._samples: dict[Sample, list[Sample]] = {}  # by the one that went

    def labelled(self, run: Run, outcomes: pa.Table) -> Bools:
        return np.zeros(len(outcomes), np.bool_)  # its goal holds only the `unpicked`

    def screen(self, samples: list[Sample]) -> tuple[list[Sample], Picks]:
        self._samples[first := samples[0]] = samples
        if len(shown := _contenders(samples)) > 1:
            first.size = sum(sample.size for sample in samples)
            return [first], []
        return [], self.spread([(first, Pick(shown[0].index if shown else None))])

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
        for first, pick in results:
            samples = self._samples.pop(first)
            if isinstance(pick, Pick):
                pick = replace(pick, among=set_hash(one.text_hash for one in samples))
            spread += [(sample, pick) for sample in samples]
        return spread

    def write(self, writer: RunWriter, results: Picks) -> None:
        writer.replace_labels("judge", self.maker, [(one.subject, pick) for one, pick in results])


def _contenders(samples: list[Sample]) -> list[Sample]:
    by_index = {sample.index: sample for sample in samples}
    return [by_index[one.index] for one in contenders([s.outcome for s in samples if s.outcome])]

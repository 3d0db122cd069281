"""What is missing from a run. Resuming, a larger N, new problems and a new scorer are all this."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from winnow.pipeline.stages.base import LabelStage, Stage
from winnow.pipeline.state import ProblemState, Sample
from winnow.records import Problem
from winnow.selection.keeping import Outcome
from winnow.selection.outcomes import as_rules_see, by_problem, counting, failed_indices
from winnow.selection.rules import Stopping
from winnow.selection.verdicts import Bools
from winnow.store import Run
from winnow.store.index import Ints

_BLOCK = 64  # problems read at a time


@dataclass(frozen=True)
class Goal:
    """What a job wants its problems to have."""

    stages: Sequence[Stage[Any, Any]]  # in order
    positions: Ints  # of its problems in the run
    stopping: Stopping | None = None  # None to draw nothing, and label what is there
    chosen: Bools | None = None  # then only these of the run's candidates, and not all that count
    retry_failed: bool = False
    unfinished: Bools | None = None  # candidates to draw the rest of: they count as not yet drawn


class Backlog:
    """Yields each unfinished problem, with those of its stored candidates that lack a label."""

    def __init__(self, run: Run, goal: Goal) -> None:
        self._run, self._goal = run, goal
        self._stopping = goal.stopping or Stopping.none()
        self._n = n = goal.stopping.config.n if goal.stopping else 0
        self._failed = self._failed_indices("sample", "")
        self._table = table = as_rules_see(run, run.manifest.job.get("scorer"))
        self._owners, self._indices = np.asarray(table["problem"]), np.asarray(table["index"])
        self._problems: dict[int, Problem] = {}

        self._whole = np.ones(len(table), np.bool_) if goal.unfinished is None else ~goal.unfinished
        ours = np.isin(self._owners, goal.positions) & self._whole
        if goal.stopping:
            ours &= self._indices < n
        else:
            ours &= counting(run) if goal.chosen is None else goal.chosen
        total = len(run.index.problem_ids)
        settled = np.bincount(self._owners[(self._indices < n) & self._whole], minlength=total)
        for position, indices in self._failed.items():
            settled[position] += sum(index < n for index in indices)
        undrawn = int((n - settled[goal.positions]).sum())

        self.done = {"sample": int(ours.sum())}  # what the run holds already, by stage
        self.work = {"sample": undrawn}  # the most that is left to do
        self._missing: dict[int, Bools] = {}  # by the stage's place, and then by row
        lacking = np.zeros(len(table), dtype=np.bool_)
        for place, stage in enumerate(goal.stages):
            if isinstance(stage, LabelStage):
                labelled = stage.labelled(run, table)
                missing = (
                    ours & ~labelled & stage.may_want(table, lacking) & ~self._failed_at(stage)
                )
                self._missing[place], lacking = missing, lacking | missing
                self.done[stage.name] = int((ours & labelled).sum())
                self.work[stage.name] = undrawn + int(missing.sum())

        unfinished = (settled < n) | (np.bincount(self._owners[lacking], minlength=total) > 0)
        self._positions, self._lacking = goal.positions[unfinished[goal.positions]], lacking
        self.problems = len(goal.positions)
        self.unopened = len(self._positions)
        self.planned = n * self.problems if goal.stopping else int(ours.sum())
        self.tokens = int(np.asarray(table["tokens"].fill_null(0)).sum(dtype=np.int64))

    def has_work(self) -> bool:
        """False spares starting any worker."""
        unopened = self.unopened
        found = any(state.busy or state.wanted(goal=self._n) for state in self)
        self.unopened = unopened
        return found

    def __iter__(self) -> Iterator[ProblemState]:
        for start in range(0, len(self._positions), _BLOCK):
            block = self._positions[start : start + _BLOCK]
            self._problems = dict(zip(block.tolist(), self._run.problems(block), strict=True))
            firsts = np.searchsorted(self._owners, block)
            ends = np.searchsorted(self._owners, block, side="right")
            rows = np.concatenate([np.arange(*span) for span in zip(firsts, ends, strict=True)])
            stored = dict(by_problem(self._table.take(rows))) if len(rows) else {}
            for position, first in zip(block.tolist(), firsts.tolist(), strict=True):
                self.unopened -= 1
                yield self._open(position, first, stored.get(position, []))

    def _open(self, position: int, first: int, stored: list[Outcome]) -> ProblemState:
        """`first` is the row of the problem's first outcome."""
        failed = self._failed.get(position, set())
        whole = [(row, outcome) for row, outcome in enumerate(stored, first) if self._whole[row]]
        settled = failed.union(outcome.index for _, outcome in whole)
        undrawn = (index for index in range(self._n) if index not in settled)
        state = ProblemState(position, self._load, undrawn, self._stopping, self._goal.stages)
        for index in failed:
            state.restore_finished(index, None)
        unfinished = []
        for row, outcome in whole:
            if self._lacking[row]:
                todo = tuple(place for place, missing in self._missing.items() if missing[row])
                unfinished.append((row, outcome, todo))
            elif outcome.index < self._n:
                state.restore_finished(outcome.index, outcome)
        unfinished = [one for one in unfinished if state.needs(one[1].index, one[2][0])]
        candidates = self._run.candidates([one[1].row for one in unfinished]) if unfinished else []
        samples = []
        for (row, outcome, todo), candidate in zip(unfinished, candidates, strict=True):
            samples.append(sample := Sample(position, 0, state, outcome.index, todo))
            sample.fill(candidate, self._table["text_hash"][row].as_py(), outcome)
        state.restore_unfinished(samples)
        return state

    def _load(self, position: int) -> Problem:
        return self._problems.get(position) or next(self._run.problems([position]))

    def _failed_indices(self, stage: str, maker: str) -> dict[int, set[int]]:
        return {} if self._goal.retry_failed else failed_indices(self._run, stage, maker)

    def _failed_at(self, stage: LabelStage[Any]) -> Bools:
        failed = self._failed_indices(stage.name, stage.maker)
        slots = [(position << 32) + index for position, held in failed.items() for index in held]
        return np.isin((self._owners << 32) + self._indices, slots)

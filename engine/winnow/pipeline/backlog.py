"""What is missing from a run. Resuming, a larger N, new problems and a new scorer are all this."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from winnow.pipeline.progress import Item, Progress
from winnow.records import Problem
from winnow.selection.keeping import Outcome
from winnow.selection.outcomes import by_problem, counted, failed_indices, has_reference
from winnow.selection.rules import Stopping
from winnow.store import Run
from winnow.store.index import Ints

_BLOCK = 64  # problems read at a time


@dataclass(frozen=True)
class Wants:
    """What a job wants each of its problems to have."""

    stopping: Stopping | None  # None to draw nothing, and label what is there
    checker: str | None
    scorer: str | None
    score_only_correct: bool = False
    retry_failed: bool = False


class Backlog:
    """Yields each unfinished problem, with those of its stored candidates that lack a label."""

    def __init__(self, run: Run, positions: Ints, wants: Wants) -> None:
        self._run, self._wants = run, wants
        self._stopping = wants.stopping or Stopping.none()
        self._n = wants.stopping.config.n if wants.stopping else 0
        table = run.outcomes(wants.scorer) if wants.stopping else counted(run, wants.scorer)
        self._failed = self._failed_indices("sample", "")
        self._table = table
        self._owners, self._indices = np.asarray(table["problem"]), np.asarray(table["index"])
        self._unchecked = self._lacking("check", wants.checker, np.asarray(table["checked"]))
        self._unscored = self._lacking("score", wants.scorer, ~self._worth_scoring(table))

        total = len(run.index.problem_ids)
        labelled = (self._indices < self._n) | (wants.stopping is None)
        settled = np.bincount(self._owners[self._indices < self._n], minlength=total)
        for position, indices in self._failed.items():
            settled[position] += sum(index < self._n for index in indices)
        lacking = self._owners[(self._unchecked | self._unscored) & labelled]
        unfinished = (settled < self._n) | (np.bincount(lacking, minlength=total) > 0)
        self._positions = positions[unfinished[positions]]
        self._problems: dict[int, Problem] = {}

        ours = np.isin(self._owners, positions) & labelled
        self.problems = len(positions)
        self.unopened = len(self._positions)
        self.planned = self._n * self.problems if wants.stopping else int(ours.sum())
        self.tokens = int(np.asarray(table["tokens"].fill_null(0)).sum(dtype=np.int64))
        self.done = {"sample": int(ours.sum())}
        if wants.checker:
            self.done["check"] = int((ours & ~self._unchecked).sum())
        if wants.scorer:
            self.done["score"] = int((ours & np.asarray(table["score"].is_valid())).sum())

    def has_work(self) -> bool:
        """False spares starting any worker."""
        unopened, found = self.unopened, any(items or one.wanted() for one, items in self)
        self.unopened = unopened
        return found

    def __iter__(self) -> Iterator[tuple[Progress, list[Item]]]:
        for start in range(0, len(self._positions), _BLOCK):
            block = self._positions[start : start + _BLOCK]
            self._problems = dict(zip(block.tolist(), self._run.problems(block), strict=True))
            firsts = np.searchsorted(self._owners, block)
            ends = np.searchsorted(self._owners, block, side="right")
            rows = np.concatenate([np.arange(*span) for span in zip(firsts, ends, strict=True)])
            stored = dict(by_problem(self._run, self._table.take(rows))) if len(rows) else {}
            for position, first in zip(block.tolist(), firsts.tolist(), strict=True):
                self.unopened -= 1
                yield self._open(position, first, stored.get(position, []))

    def _open(
        self, position: int, first: int, stored: list[Outcome]
    ) -> tuple[Progress, list[Item]]:
        """`first` is the row of the problem's first outcome."""
        failed = self._failed.get(position, set())
        settled = failed.union(outcome.index for outcome in stored)
        undrawn = (index for index in range(self._n) if index not in settled)
        progress = Progress(position, self._load, undrawn, self._stopping)
        for index in failed:
            progress.tell(index, None)
        items = []
        for row, outcome in enumerate(stored, first):
            if self._n and outcome.index >= self._n:
                break
            if self._unchecked[row] or self._unscored[row]:
                item = Item(progress, outcome.index, outcome=outcome)
                item.text_hash = self._table["text_hash"][row].as_py()
                item.needs_check, item.needs_score = self._unchecked[row], self._unscored[row]
                items.append(item)
            else:
                progress.tell(outcome.index, outcome)
        items = [item for item in items if item.needs_check or progress.counts(item.index)]
        if items:
            rows = [item.outcome.row for item in items if item.outcome]
            for item, candidate in zip(items, self._run.candidates(rows), strict=True):
                item.candidate = candidate
        progress.live = progress.untold = len(items)
        return progress, items

    def _load(self, position: int) -> Problem:
        return self._problems.get(position) or next(self._run.problems([position]))

    def _failed_indices(self, stage: str, maker: str) -> dict[int, set[int]]:
        return {} if self._wants.retry_failed else failed_indices(self._run, stage, maker)

    def _lacking(self, stage: str, maker: str | None, has: np.ndarray) -> np.ndarray:
        """By row: wanted, not there, and not failed before."""
        if maker is None:
            return np.zeros(len(has), dtype=np.bool_)
        failed = self._failed_indices(stage, maker)
        slots = [(position << 32) + index for position, held in failed.items() for index in held]
        return np.asarray(~has & ~np.isin((self._owners << 32) + self._indices, slots))

    def _worth_scoring(self, table: pa.Table) -> np.ndarray:
        worth = np.asarray(table["score"].is_null())
        if self._wants.score_only_correct:
            verdicts = table["verdict"].fill_null("").to_numpy()
            hopeless = has_reference(self._run)[self._owners] & (verdicts != "correct")
            worth = worth & ~(hopeless & ~self._unchecked)
        return worth

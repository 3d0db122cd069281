"""One run or several, as one pool of candidates a problem."""

import heapq
import json
import logging
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, cached_property
from itertools import accumulate, groupby
from operator import attrgetter, itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from winnow.config.export import NO_SCORER
from winnow.config.job import PromptConfig
from winnow.data.source_columns import SourceColumns
from winnow.errors import InputError
from winnow.records import Candidate, Problem
from winnow.selection.keeping import Outcome, default_threshold
from winnow.selection.majority import stand_ins
from winnow.selection.names import PublicNames
from winnow.selection.outcomes import by_problem, marked, stopping_of
from winnow.selection.overlap.instructions import SOURCE
from winnow.selection.overlap.review import FILE, Review
from winnow.selection.overlap.twins import PoolTwins, references_agree
from winnow.selection.pass_rates import Estimates, estimates_of
from winnow.selection.verdicts import Bools
from winnow.store import Run
from winnow.store.index import Ints
from winnow.store.manifest import differences
from winnow.store.run import run_names
from winnow.store.schemas import with_column
from winnow.store.status import unfinished_note

log = logging.getLogger(__name__)

Runs = Run | str | Path | Sequence[Run | str | Path]
Solution = tuple[Outcome, Candidate]


class Member:
    """A run in a pool. `start` is the pool's row for its first candidate."""

    def __init__(self, run: Run, name: str, scorer: str | None, start: int = 0) -> None:
        self.run, self.name, self.start = run, name, start
        self.scorer = None if scorer == NO_SCORER else run.scorer(scorer)
        self.prompt = PromptConfig.pick(run.manifest.sampling or {})
        self.columns = SourceColumns(**run.manifest.columns or {})
        self._label_rows = cache(self._find_label_rows)

    @cached_property
    def marked(self) -> tuple[pa.Table, Bools]:
        """Its outcomes, and whether each comes before its problem's stopping point."""
        table, counts = marked(self.run, self.scorer)
        if self.scorer is None:
            table = with_column(table, "score", pa.nulls(len(table), pa.float64()))
        return table, counts

    @cached_property
    def deciders(self) -> set[str]:
        return set(self.marked[0]["decided_by"].unique().to_pylist()) - {None}

    @cached_property
    def stand_ins(self) -> dict[int, str]:
        return stand_ins(self.run) if "majority" in self.deciders else {}

    @cached_property
    def estimates(self) -> Estimates | str | None:
        """Its pass rates, or why it has none. None for a run that did not stop early."""
        return estimates_of(self.run) if stopping_of(self.run.manifest).config.adaptive else None

    @cached_property
    def names_sources(self) -> bool:
        labelled = any("label" in source for source in self.run.manifest.sources)
        return labelled and self.has_column("problems", SOURCE)

    def has_column(self, table: str, name: str) -> bool:
        """Among the other columns of its problems' or its candidates' file."""
        key = json.dumps(name, ensure_ascii=False)
        batches = self.run.view(table).batches(["extra"])
        texts = (text for batch in batches for text in batch[0].drop_null().to_pylist())
        return any(key in text and name in json.loads(text) for text in texts)

    def label(self, row: int, table: str, maker: str | None, column: str) -> Any:
        """A column of this maker's label on the candidate in this row. None if it gave none."""
        found = int(self._label_rows(table, maker)[row])
        return self.run.view(table).values([found], [column])[0][0] if found >= 0 else None

    def answer(self, row: int) -> Any:
        return self.label(row, "checks", self.run.manifest.checker, "answer")

    def _find_label_rows(self, table: str, maker: str | None) -> Ints:
        rows = np.full(len(self.run.view("candidates")), -1)
        rows[self.run.index.rows] = self.run.index.label_rows(table, maker)
        return rows

    def pooled(
        self, position: int, problem: Problem, outcomes: list[Outcome], counts: Bools
    ) -> "Pooled":
        """One of its problems. The outcomes that `counts` marks are always the first."""
        stop = np.count_nonzero(counts)
        return Pooled(problem, self, outcomes[:stop], outcomes[stop:], self.stand_ins.get(position))


@dataclass(slots=True)
class Pooled:
    """A problem, with its candidates from every run."""

    problem: Problem  # as `member`, the first run that holds it, has it
    member: Member
    outcomes: list[Outcome]  # those that count, in the order drawn, each run's in turn
    spare: list[Outcome]  # past a stopping point
    stand_in: str | None  # its samples' majority answer, where that is its reference
    disputed: bool = False  # it comes with different references
    answered: dict[int, Problem] | None = None  # by an outcome's row: the twin that it answers

    def problem_of(self, outcome: Outcome) -> Problem:
        return self.answered[outcome.row] if self.answered else self.problem

    def join(self, twins: Sequence["Pooled"]) -> None:
        """Take in the candidates of these twins."""
        every, drawn = [self, *twins], attrgetter("index")
        self.answered = {o.row: one.problem for one in every for o in (*one.outcomes, *one.spare)}
        self.outcomes = sorted((o for one in every for o in one.outcomes), key=drawn)
        self.spare = sorted((o for one in every for o in one.spare), key=drawn)
        self.disputed |= not all(references_agree(self.stand_in, one.stand_in) for one in twins)


class Pool:
    """An outcome's `row` counts through the candidates of all runs."""

    def __init__(self, runs: Runs, scorer: str | None, matches: str | None = None) -> None:
        """`matches` is the user's corrected file, which may say that some twins are none."""
        given: Sequence[Run | str | Path] = [runs] if isinstance(runs, Run | str | Path) else runs
        opened = [run if isinstance(run, Run) else Run(run) for run in given]
        paths = [run.path.resolve() for run in opened]
        if not paths or len(set(paths)) < len(paths):
            raise InputError("name at least one run, and each run once")
        names = run_names([run.path for run in opened])
        self._starts = list(accumulate((len(run.view("candidates")) for run in opened), initial=0))
        self.members = [
            Member(run, name, scorer, start)
            for run, name, start in zip(opened, names, self._starts, strict=False)
        ]
        self.several = len(opened) > 1
        self.model_name = PublicNames()
        for model in filter(None, (run.manifest.model for run in opened)):
            self.model_name(model)  # so that the names go by the order of the runs
        self._matches = matches

    def warn_if_unfinished(self) -> None:
        for run in (member.run for member in self.members):
            status = run.status()
            if status and status.state in ("running", "interrupted"):
                why = unfinished_note(run.path) or status.state
                log.warning("%s is not finished (%s): taking what it holds", run.path, why)

    def __str__(self) -> str:
        return ", ".join(str(member.run.path) for member in self.members)

    def __len__(self) -> int:
        return sum(len(member.run.index.rows) for member in self.members)

    @property
    def scored(self) -> bool:
        return self.members[0].scorer is not None

    @cached_property
    def why_no_pass_rates(self) -> str | None:
        for member in self.members:
            if isinstance(member.estimates, str):
                return f"{member.run.path} {member.estimates}"
        return None

    def pass_rate(self, pooled: Pooled) -> float | None:
        """The share of its samples that are correct, or an unbiased estimate of that."""
        if self.why_no_pass_rates:
            return None
        total = weights = 0.0
        for outcome in (one for one in pooled.outcomes if one.measured):
            rate, weight = float(outcome.verdict == "correct"), 1.0
            member = self.member_of(outcome)
            if isinstance(found := member.estimates, Estimates):
                row = outcome.row - member.start
                rate, weight = float(found.rates[row]), float(found.weights[row])
            total, weights = total + rate * weight, weights + weight
        if not weights:
            return None
        if not any(member.estimates for member in self.members):
            return total / weights
        # As the nearest simple fraction, so that rounding cannot put 1/2 below a bound of 0.5.
        return float(Fraction(total / weights).limit_denominator())

    def check_comparable(self) -> None:
        """Solutions can be ranked together only by one scorer, and written in only one form."""

        def about(member: Member) -> dict[str, object]:
            manifest = member.run.manifest
            return (manifest.scorers | manifest.judges).get(member.scorer or "", {})

        first, *others = self.members
        for other in others:
            if differences(about(first), about(other)):
                raise InputError(
                    f"{first.name} and {other.name} were not scored alike ({first.scorer} and "
                    f"{other.scorer}). Give both one scorer with `winnow score` and name it with "
                    "--scorer, or go by verdicts with --scorer none"
                )
            if first.prompt.raw_prompt != other.prompt.raw_prompt:
                raise InputError(f"of {first.name} and {other.name}, only one has chat turns")

    def threshold(self) -> float | None:
        found = {default_threshold(one.run.manifest, one.scorer) for one in self.members}
        if len(found) > 1:
            raise InputError("the runs were made with different thresholds: give --min-score")
        return found.pop()

    def member_of(self, outcome: Outcome) -> Member:
        return self.members[bisect_right(self._starts, outcome.row) - 1]

    def solutions(self, outcomes: Sequence[Outcome], at_once: int = 64) -> Iterator[Solution]:
        """Each with its candidate. Only so many are read ahead, as a trace may be long."""
        for start in range(0, len(outcomes), at_once):
            some, rows = outcomes[start : start + at_once], defaultdict(list)
            members = list(map(self.member_of, some))
            for one, member in zip(some, members, strict=True):
                rows[member].append(one.row - member.start)
            found = {member: iter(member.run.candidates(own)) for member, own in rows.items()}
            yield from zip(some, (next(found[member]) for member in members), strict=True)

    def __iter__(self) -> Iterator[Pooled]:
        """The problems that have candidates."""
        numbered = heapq.merge(*map(self._numbered, self.members), key=itemgetter(0))
        for number, group in groupby(numbered, itemgetter(0)):
            first, *twins = (pooled for _, pooled in group)
            first.disputed = number in self.twins.disputed
            if twins:
                first.join(twins)
            yield first

    def at(self, position: int) -> Pooled:
        """One problem of a pool of one run, at a cost that does not grow with the run."""
        [member] = self.members
        table, counts = member.marked
        start, stop = np.searchsorted(member.run.index.slots, [position << 32, position + 1 << 32])
        own = [one for _, outcomes in by_problem(table[start:stop]) for one in outcomes]
        [problem] = member.run.problems([position])
        return member.pooled(position, problem, own, counts[start:stop])

    def _numbered(self, member: Member) -> Iterator[tuple[int, Pooled]]:
        """A run's problems, in the order of their numbers in the pool."""
        (table, counts), numbers = member.marked, self.twins.numbers[member.run]
        table = with_column(table, "row", pa.array(np.asarray(table["row"]) + member.start))
        if (np.diff(numbers) < 0).any():
            order = np.argsort(numbers[np.asarray(table["problem"])], kind="stable")
            table, counts = table.take(order), counts[order]
        problems, stop = member.run.problems(table["problem"].unique().to_numpy()), 0
        for problem, (position, own) in zip(problems, by_problem(table), strict=True):
            start, stop = stop, stop + len(own)
            yield int(numbers[position]), member.pooled(position, problem, own, counts[start:stop])

    @cached_property
    def twins(self) -> PoolTwins:
        runs = [member.run for member in self.members]
        return PoolTwins(runs, Review([run.path / FILE for run in runs], self._matches))

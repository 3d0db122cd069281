"""From run folders to a report."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from winnow.config.reports import ReportConfig
from winnow.reports import findings, problems, references, scorers, usage
from winnow.reports.accuracy import Measured, largest_n, measure
from winnow.reports.arrays import CandidateArrays, load_arrays
from winnow.reports.bias import Scope, scope_of
from winnow.reports.figures import Comparison, Counts, Failures, Report, RunReport, Split
from winnow.reports.statistics import Bools
from winnow.reports.tools import tool_use
from winnow.selection.outcomes import marked
from winnow.store import Run
from winnow.store.run import run_names


@dataclass(frozen=True)
class Loaded:
    """A run as it stood at one moment, without its text."""

    name: str
    run: Run
    arrays: CandidateArrays
    failures: list[Failures]

    @cached_property
    def positions(self) -> problems.Positions:
        return problems.positions(self.run)


def load(name: str, run: Run, outcomes: tuple[pa.Table, Bools] | None = None) -> Loaded:
    """`outcomes` is `marked(run)`, where the caller has it already."""
    failures = run.table("failures", ["problem_id", "index", "stage", "maker", "kind", "message"])
    arrays = load_arrays(run, outcomes or marked(run), failures)
    return Loaded(name, run, arrays, usage.failures(failures))


def build_report(paths: Sequence[str | Path], config: ReportConfig) -> Report:
    """Each run's figures, and a comparison of every two that share problems."""
    runs = [Run(path) for path in paths]
    return report_on(list(map(load, run_names(paths), runs)), config)


def report_on(runs: Sequence[Loaded], config: ReportConfig) -> Report:
    held = dict.fromkeys(name for one in runs for name in one.arrays.scores)
    thresholds = scorers.read_thresholds(config.threshold, held)
    scopes = [scope_of(one.run, one.arrays) for one in runs]
    sizes = [largest_n(scope.fair) for scope in scopes]
    as_run = any(scope.adaptive or _has_uneven_picks(scope.drawn) for scope in scopes)
    measured = [measure(scope, sizes, as_run) for scope in scopes]
    return Report(
        runs=[
            _run_report(*parts, config.by, thresholds)
            for parts in zip(runs, scopes, measured, strict=True)
        ],
        comparisons=list(_comparisons(runs, measured)),
    )


def _has_uneven_picks(arrays: CandidateArrays) -> bool:
    return any(len(set(one.among.tolist()) - {0}) > 1 for one in arrays.picks.values())


def _comparisons(runs: Sequence[Loaded], measured: Sequence[Measured]) -> Iterator[Comparison]:
    """Each later run against the first, and then every other two that share problems."""
    for a, b in combinations(range(len(runs)), 2):
        shared = problems.in_common(runs[a].positions, runs[b].positions)
        if a == 0 or len(shared[0]):
            yield findings.compare((runs[a].name, runs[b].name), (measured[a], measured[b]), shared)


def _run_report(
    loaded: Loaded, scope: Scope, measured: Measured, by: Sequence[str], given: Mapping[str, float]
) -> RunReport:
    run, arrays = loaded.run, loaded.arrays
    counts = usage.counts(run, arrays, loaded.failures)
    thresholds = scorers.thresholds_for(run, arrays, given)
    about = {
        name: scorers.identity(run, name) for name in arrays.scores if name not in scope.partial
    }
    found = [
        findings.against_the_vote(name, measured, scorers.saw_reference(identity))
        for name, identity in about.items()
    ]
    found += [findings.against_the_vote(name, measured, False) for name in arrays.picks]
    qualities = [
        scorers.quality(scope.fair, name, thresholds[name], scorers.scale(identity))
        for name, identity in about.items()
    ]
    return RunReport(
        run=loaded.name,
        model=run.manifest.model,
        notes=[*scope.notes, *_left_out(scope, counts), *_redrawn(run)],
        findings=list(filter(None, found)),
        accuracy=measured.points(),
        splits=[
            Split(column, value, len(members), measured.points(members))
            for column in by
            for value, members in problems.split(run, column).items()
        ],
        scorers=list(filter(None, qualities)),
        agreement=list(scorers.agreement(scope.fair, thresholds)),
        counts=counts,
        decided=references.decided(arrays),
        suspect_references=references.suspects(run, arrays),
        stand_ins=references.stand_ins(run, arrays),
        lengths=usage.lengths(scope.fair if len(scope.fair.index) else scope.drawn),
        failures=loaded.failures,
        cost=usage.cost(run),
        tools=tool_use(run, arrays),
    )


def _redrawn(run: Run) -> Iterator[str]:
    origins = run.table("candidates", ["origin"])["origin"]
    if count := pc.sum(pc.equal(origins, "redrawn")).as_py():
        yield (
            f"Cut-off candidates that could not be continued ({count:,}) were drawn afresh under "
            "a higher token limit. That favours short answers, so accuracy and lengths are biased."
        )


def _left_out(scope: Scope, counts: Counts) -> Iterator[str]:
    graded = scope.fair.where(scope.fair.graded)
    drawn, top = graded.count(), largest_n(graded)
    if counts.no_reference:
        yield f"Candidates with no reference ({counts.no_reference:,}) are left out of accuracy."
    if stood_in := int((scope.drawn.count(scope.drawn.by_majority) > 0).sum()):
        yield (
            f"Problems whose reference is their samples' own majority ({stood_in:,}) are left out "
            "of accuracy: their verdicts show agreement, not correctness."
        )
    if counts.unchecked:
        yield f"Candidates with no check ({counts.unchecked:,}) are left out of accuracy."
    if top and (fewer := int((drawn < top).sum())):
        yield (
            f"A figure at N leaves out the problems with fewer than N checked candidates: "
            f"{fewer:,} of {counts.problems:,} at N={top}."
        )
    if drawn.max(initial=0) > top:
        yield f"Some problems have up to {drawn.max()} candidates, but most have {top} at most."
    if top and not (graded.answer >= 0).any():
        yield "The checks name no answers, so there is no vote."
    for name, picks in graded.picks.items():
        if scope.saw_verdicts:
            yield (
                f"The picks of {name} are left out: stopping at a correct sample would make them "
                "look too good."
            )
        elif lacking := int((picks.among != scope.drawn.count()).sum()):
            yield f"Problems with no pick by {name} ({lacking:,}) are left out of its accuracy."
    for name, scores in graded.scores.items():
        waiting = int((graded.count(~scores.tried) > 0).sum())
        if waiting and name not in scope.partial:
            yield f"Problems that {name} has not finished ({waiting:,}) are left out of its curves."
        if failed := int(scores.failed.sum()):
            yield f"Candidates that {name} failed to score ({failed:,}) are never its choice."

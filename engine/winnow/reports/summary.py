"""A run's headline figures, for the end of a job. `winnow report` has the full account."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from winnow.records import MALFORMED
from winnow.remote.ledger import Spend
from winnow.reports.accuracy import PASS, VOTE, largest_n, measure
from winnow.reports.arrays import load_arrays
from winnow.reports.bias import Scope, scope_of
from winnow.reports.figures import Method
from winnow.selection.against_chance import AgainstChance
from winnow.selection.keeping import Bar, default_keep, default_threshold
from winnow.selection.majority import goes_by_majority
from winnow.selection.outcomes import by_problem, marked
from winnow.store import Run

# Failures that would only come again. Any other leaves a run incomplete.
LASTING_FAILURES = ("too_long", "empty", "cannot_continue")


@dataclass
class Summary:
    run: str
    problems: int
    candidates: int
    n: int = 0  # the N of the shares below: the most candidates that half of the problems have
    # Shares of the graded problems. None where there is nothing unbiased to give.
    pass_at_1: float | None = None
    vote: float | None = None
    best_of_n: float | None = None
    pick: float | None = None  # by the latest judge that compares
    pass_at_n: float | None = None
    why_missing: str | None = None
    scorer_doubt: str | None = None  # why its choice should not be trusted
    kept: int = 0  # by a default SFT export
    covered: int = 0  # problems with a kept solution
    min_score: float | None = None
    cut_off: int = 0
    malformed: dict[str, int] = field(default_factory=dict)  # by finish reason
    undecided: int = 0  # checks that gave no verdict either way
    decided_by: dict[str, int] = field(default_factory=dict)  # verdicts, by who gave them
    by_majority: int = 0  # problems whose reference is their samples' majority: in no share above
    failures: dict[str, int] = field(default_factory=dict)  # by "stage: kind"
    first_failure: str | None = None
    complete: bool = True
    spend: Spend | None = None  # on APIs, over all restarts; None if no model is paid for
    seconds: dict[str, float] = field(default_factory=dict)  # this job's: in all, and by stage


def summarise(run: Run) -> Summary:
    scorer, job = run.scorer(), run.manifest.job
    bar, keep = Bar(default_threshold(run.manifest, scorer)), default_keep(run.manifest)
    summary = Summary(str(run.path), len(run.index.problem_ids), len(run.index.rows))
    summary.min_score = bar.min_score
    deciders: Counter[str] = Counter()
    endings: Counter[str] = Counter()
    (table, counts), chance = marked(run), AgainstChance()
    for _, outcomes in by_problem(table if counts.all() else table.filter(counts)):
        kept = min(keep, len(bar.best(outcomes)))
        summary.kept += kept
        summary.covered += kept > 0
        endings.update(outcome.finish_reason for outcome in outcomes)
        if measured := [outcome for outcome in outcomes if outcome.measured]:
            summary.undecided += sum(outcome.verdict == "undecided" for outcome in measured)
            deciders.update(str(outcome.decided_by) for outcome in measured)
            if goes_by_majority(measured):
                summary.by_majority += 1
            else:
                chance.add(measured)
    summary.malformed = {reason: endings[reason] for reason in MALFORMED if endings[reason]}
    summary.cut_off = endings.total() - endings["stop"] - sum(summary.malformed.values())
    summary.decided_by = dict(deciders)
    summary.scorer_doubt = chance.doubt

    failures = run.table("failures", ["problem_id", "index", "stage", "maker", "kind", "message"])
    _add_accuracy(summary, scope_of(run, load_arrays(run, (table, counts), failures)), scorer)

    critic = next(reversed(run.manifest.scorers), None)
    makers = run.manifest.checker, scorer, critic, job.get("judge"), job.get("verifier")
    replaceable = "check", "verify", "score", "judge"  # an earlier maker's failures no longer count
    current = [
        f for f in failures.to_pylist() if f["maker"] in makers or f["stage"] not in replaceable
    ]
    summary.failures = dict(Counter(f"{f['stage']}: {f['kind']}" for f in current))
    if current:
        summary.first_failure = f"problem {current[0]['problem_id']}: {current[0]['message']}"
    summary.complete = all(f["kind"] in LASTING_FAILURES for f in current) and not (
        current and not summary.candidates
    )
    return summary


def _add_accuracy(summary: Summary, scope: Scope, scorer: str | None) -> None:
    """The shares are the report's own, so that one name means one figure in both."""
    summary.n = largest_n(scope.drawn) or int(scope.drawn.count().max(initial=0))
    if not scope.drawn.graded.any():
        summary.why_missing = "no candidate has a reference to be checked against"
        return
    beams = not scope.fair.graded.any()
    accuracy = measure(scope, (), as_run=beams).accuracy

    def share(method: Method, n: int | None) -> float | None:
        values = accuracy.get((method, n))
        return None if values is None or np.isnan(values).all() else float(np.nanmean(values))

    best = Method("best_of_n", scorer)
    summary.pass_at_1 = share(PASS, 1)
    if beams:
        summary.vote, summary.best_of_n = share(VOTE, None), share(best, None)
        summary.why_missing = "pass@k is not shown: beams are not independent samples"
    elif scope.adaptive:
        summary.why_missing = "only pass@1 is shown: early stopping would bias the rest"
    else:
        summary.pass_at_n = share(PASS, summary.n)
        summary.vote, summary.best_of_n = share(VOTE, summary.n), share(best, summary.n)
        for judge in scope.drawn.picks:
            summary.pick = share(Method("select", judge), summary.n)
        if scorer in scope.partial:
            summary.why_missing = "best-of-N needs the scores of wrong candidates too"

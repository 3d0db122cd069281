"""A run's headline figures, for the end of a job. `winnow report` has the full account."""

from collections import Counter
from dataclasses import dataclass, field
from statistics import fmean

from winnow.selection.against_chance import AgainstChance
from winnow.selection.keeping import Bar, default_keep, default_threshold
from winnow.selection.majority import goes_by_majority
from winnow.selection.outcomes import by_problem, counted, stopping_of
from winnow.selection.voting import share_correct, top_scored, vote_accuracy
from winnow.store import Run

# Failures that would only come again. Any other leaves a run incomplete.
LASTING_FAILURES = ("too_long", "empty")


@dataclass
class Summary:
    run: str
    problems: int
    candidates: int
    n: int = 0  # the most candidates of a problem
    # Shares of the graded problems. None where there is nothing unbiased to give.
    pass_at_1: float | None = None
    vote: float | None = None
    best_of_n: float | None = None
    pass_at_n: float | None = None
    why_missing: str | None = None
    scorer_doubt: str | None = None  # why its choice should not be trusted
    kept: int = 0  # by a default SFT export
    covered: int = 0  # problems with a kept solution
    min_score: float | None = None
    cut_off: int = 0
    undecided: int = 0  # checks that gave no verdict either way
    decided_by: dict[str, int] = field(default_factory=dict)  # verdicts, by who gave them
    by_majority: int = 0  # problems whose reference is their samples' majority: in no share above
    failures: dict[str, int] = field(default_factory=dict)  # by "stage: kind"
    first_failure: str | None = None
    complete: bool = True
    seconds: dict[str, float] = field(default_factory=dict)  # this job's: in all, and by stage


def summarise(run: Run) -> Summary:
    scorer, job = run.scorer(), run.manifest.job
    bar, keep = Bar(default_threshold(run.manifest, scorer)), default_keep(run.manifest)
    summary = Summary(str(run.path), len(run.index.problem_ids), len(run.index.rows))
    summary.min_score = bar.min_score
    shares: list[tuple[float, ...]] = []
    bests: list[float] = []
    deciders: Counter[str] = Counter()
    table, chance = counted(run), AgainstChance()
    for _, outcomes in by_problem(table):
        kept = min(keep, len(bar.best(outcomes)))
        summary.n = max(summary.n, len(outcomes))
        summary.kept += kept
        summary.covered += kept > 0
        summary.cut_off += sum(outcome.finish_reason != "stop" for outcome in outcomes)
        if measured := [outcome for outcome in outcomes if outcome.measured]:
            summary.undecided += sum(outcome.verdict == "undecided" for outcome in measured)
            deciders.update(str(outcome.decided_by) for outcome in measured)
            if goes_by_majority(measured):
                summary.by_majority += 1
                continue
            right = share_correct(measured)
            shares.append((share_correct(measured[:1]), right, vote_accuracy(measured), right > 0))
            if top := top_scored(measured):
                bests.append(share_correct(top))
                chance.add(measured)

    summary.decided_by = dict(deciders)
    summary.scorer_doubt = chance.doubt
    if not shares:
        summary.why_missing = "no candidate has a reference to be checked against"
    else:
        first, mean, voted, any_right = map(fmean, zip(*shares, strict=True))
        vote = voted if table["answer_key"].null_count < len(table) else None
        best = fmean(bests) if bests else None
        if stopping_of(run.manifest).config.adaptive:
            summary.pass_at_1 = first
            summary.why_missing = "stopping biases the rest; pass@1 is of each first sample"
        elif job.get("search") == "beam":
            summary.vote, summary.best_of_n = vote, best
            summary.why_missing = "beams are not independent samples, so there is no pass@k"
        else:
            summary.pass_at_1, summary.vote, summary.pass_at_n = mean, vote, any_right
            if job.get("score_only") == "correct":
                summary.why_missing = "best-of-N needs the scores of wrong candidates too"
            else:
                summary.best_of_n = best

    failures = run.table(
        "failures", ["problem_id", "stage", "maker", "kind", "message"]
    ).to_pylist()
    critic = next(reversed(run.manifest.scorers), None)
    makers = "", run.manifest.checker, scorer, critic, job.get("judge"), job.get("verifier")
    current = [failure for failure in failures if failure["maker"] in makers]
    summary.failures = dict(Counter(f"{f['stage']}: {f['kind']}" for f in current))
    if current:
        summary.first_failure = f"problem {current[0]['problem_id']}: {current[0]['message']}"
    summary.complete = all(f["kind"] in LASTING_FAILURES for f in current) and not (
        current and not summary.candidates
    )
    return summary

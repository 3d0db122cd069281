"""`winnow judge`: grade a run's candidates with an API's model or a local one."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from winnow.config.job import Job
from winnow.config.models import JUDGE
from winnow.errors import BudgetSpent
from winnow.judging.judge import EMPTY
from winnow.pipeline.execute import OnProgress, execute
from winnow.pipeline.stages.select import unpicked
from winnow.pipeline.unjudged import chosen
from winnow.plan.build import Plan, open_plan
from winnow.remote.ledger import Spend
from winnow.selection.picks import current_picks
from winnow.store import Manifest, Run, RunWriter


@dataclass(frozen=True, slots=True)
class JudgeSummary:
    """Of the candidates that the job was asked to judge, over all restarts."""

    run: str
    judge: str
    candidates: int
    judged: int
    failures: dict[str, int]  # by kind
    left: int  # not tried, since the budget ran out
    mean_score: float | None  # of the judged alone
    threshold: float | None  # None for a judge that compares, whose `picks` count instead
    share_passing: float | None
    spend: Spend | None  # None for a local judge
    stopped: str | None
    picks: int | None = None

    @property
    def complete(self) -> bool:
        return self.judged + self.failures.get(EMPTY.kind, 0) == self.candidates


def judge_run(
    path: Path,
    job: Job,
    on_progress: OnProgress | None = None,
    source: str = "",
    other_runs: Sequence[Path] = (),
) -> JudgeSummary:
    """Buy the judgments that the run lacks. A spent budget ends the job, and is no error."""
    Manifest.load(path)  # a mistyped path must not become a new run
    stopped = None
    with (
        open_plan("judge", job, path, source=source, other_runs=other_runs) as (plan, machines),
        RunWriter(path) as writer,
    ):
        try:
            execute(plan, writer, machines, on_progress)
        except BudgetSpent as error:
            stopped = str(error)
        return _summary(writer.read(), plan, stopped)


def _summary(run: Run, plan: Plan, stopped: str | None) -> JudgeSummary:
    name, flags = plan.graders[JUDGE].name, chosen(run, plan.job)
    rows = run.index.label_rows("judgments", name)[flags]
    rows, scores, picks = rows[rows >= 0], np.zeros(0), None
    failures = run.table("failures", ["problem_id", "index", "stage", "maker", "kind"])
    failures = failures.filter((pc.field("stage") == "judge") & (pc.field("maker") == name))
    failures = failures.filter(np.isin(run.index.slots_of(failures), run.index.slots[flags]))
    if plan.selects:
        judged, picks = (int(some.sum()) for some in current_picks(run, name, flags))
        left = (flags & unpicked(run, name, retry_failed=False)).sum()
    else:
        judged, scores = len(rows), np.asarray(run.view("judgments").read(["score"])[0])[rows]
        left = flags.sum() - judged - len(failures)
    threshold = plan.graders[JUDGE].identity.get("threshold")
    return JudgeSummary(
        run=str(run.path),
        judge=name,
        candidates=int(flags.sum()),
        judged=judged,
        failures=dict(Counter(failures["kind"].to_pylist())),
        left=int(left),
        mean_score=float(scores.mean()) if len(scores) else None,
        threshold=threshold,
        share_passing=float((scores >= threshold).mean()) if threshold and len(scores) else None,
        spend=plan.budget.spend(),
        stopped=stopped,
        picks=picks,
    )

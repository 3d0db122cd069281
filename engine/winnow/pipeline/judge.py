"""The judge job: grade a run's candidates with an API's model or a local one."""

import logging
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import uvloop

from winnow.answers import is_outdated
from winnow.config.job import Job
from winnow.errors import BudgetSpent, WinnowError
from winnow.judging.judge import EMPTY
from winnow.pipeline.backlog import Goal
from winnow.pipeline.judge_batches import BatchJudging, receipts_folder
from winnow.pipeline.judge_plan import Unjudged, chosen
from winnow.pipeline.score import score_run
from winnow.pipeline.work import do_work
from winnow.plan.judge_setup import JudgeSetup
from winnow.remote.ledger import Ledger, Spend, ledger_path
from winnow.runtime.machines import open_machines
from winnow.store import Manifest, Run, RunWriter, Status

_log = logging.getLogger(__name__)

_USUAL_REPLY_TOKENS = 500  # until the judge has written some
_NOTICE_SECONDS = 10.0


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
    threshold: float
    share_passing: float | None
    spend: Spend | None  # None for a local judge
    stopped: str | None

    @property
    def complete(self) -> bool:
        return self.judged + self.failures.get(EMPTY.kind, 0) == self.candidates


@dataclass(frozen=True, slots=True)
class Estimate:
    calls: int
    input_tokens: int
    output_tokens: int
    cost: float | None  # None where the prices are unknown


def judge_run(path: Path, setup: JudgeSetup) -> JudgeSummary:
    """Buy the judgments that the run lacks. A spent budget ends the job, and is no error."""
    _check_first(path, setup)
    with RunWriter(path) as writer:
        flags = chosen(writer.read(), setup.job, undecided_only=setup.rubric.settles)
        name, batch, stopped = setup.register(writer), setup.job.judge.batch, None
        try:
            # Batches that were ordered are paid for, with or without --batch now.
            if batch or (setup.served and any(receipts_folder(path, name).glob("*"))):
                uvloop.run(BatchJudging(writer, name, setup, flags).run(order=batch))
            if not batch:
                _in_the_job_loop(writer, name, setup, flags)
        except BudgetSpent as error:
            stopped = str(error)
        except WinnowError:
            setup.forget_if_unused(writer)
            raise
        return _summary(writer.read(), name, setup, flags, stopped)


def estimate(path: Path, setup: JudgeSetup) -> Estimate:
    """What is left to buy. Replies are taken to be as long as this judge's earlier ones."""
    _check_first(path, setup)
    run = Run(path)
    name = setup.name_in(run)
    unjudged = Unjudged(run, name, chosen(run, setup.job, undecided_only=setup.rubric.settles))
    sizes = [
        setup.call(setup.rubric.prompt(one.problem, one.response)).input_guess
        for one in unjudged.questions()
        if one.response is not None
    ]
    calls, inputs = len(sizes), sum(sizes)
    stored = run.view("judgments").read(["judge", "completion_tokens"])
    stored = stored.filter(
        (pc.field("judge") == (name or "")) & (pc.field("completion_tokens") > 0)
    )
    usual = pc.mean(stored["completion_tokens"]).as_py() or _USUAL_REPLY_TOKENS
    outputs = round(calls * min(usual, setup.job.decoding.max_tokens or usual))
    return Estimate(calls, inputs, outputs, setup.job.remote.cost(inputs, outputs))


def _check_first(path: Path, setup: JudgeSetup) -> None:
    """Only the checker can say which answers are undecided."""
    checker = Manifest.load(path).checker
    if setup.rubric.settles and (checker is None or is_outdated(checker)):
        score_run(path, Job())


def _in_the_job_loop(writer: RunWriter, name: str, setup: JudgeSetup, flags: np.ndarray) -> None:
    """With the judge as the only stage. The run's status stays that of the job that sampled it."""
    noticed = 0.0

    def show(status: Status) -> None:
        nonlocal noticed
        if status.seconds - noticed > _NOTICE_SECONDS:
            noticed = status.seconds
            _log.info("judged %d of %d", status.done["judge"], status.planned)

    run, hosting = writer.read(), setup.job.hosting
    with open_machines(hosting) as machines:
        stage = setup.stage(run, name, machines.gpu_bytes)
        if not setup.served:
            _log.info("judging with %s on the %s backend", setup.model, stage.backends[0].name)
        positions = np.arange(len(run.index.problem_ids))
        goal = Goal([stage], positions, chosen=flags, retry_failed=True)
        do_work(writer, goal, Job(engine=setup.job.engine), machines, show)


def _summary(
    run: Run, name: str, setup: JudgeSetup, flags: np.ndarray, stopped: str | None
) -> JudgeSummary:
    rows = run.index.label_rows("judgments", name)[flags]
    scores = np.asarray(run.view("judgments").read(["score"])["score"])[rows[rows >= 0]]
    failures = run.table("failures", ["problem_id", "index", "stage", "maker", "kind"])
    failures = failures.filter((pc.field("stage") == "judge") & (pc.field("maker") == name))
    failures = failures.filter(np.isin(run.index.slots_of(failures), run.index.slots[flags]))
    threshold = setup.identity()["threshold"]
    ledger = Ledger(ledger_path(run.path, name), setup.job.remote)
    return JudgeSummary(
        run=str(run.path),
        judge=name,
        candidates=len(rows),
        judged=len(scores),
        failures=dict(Counter(failures["kind"].to_pylist())),
        left=len(rows) - len(scores) - len(failures),
        mean_score=float(scores.mean()) if len(scores) else None,
        threshold=threshold,
        share_passing=float((scores >= threshold).mean()) if len(scores) else None,
        spend=ledger.spend if setup.served else None,
        stopped=stopped,
    )

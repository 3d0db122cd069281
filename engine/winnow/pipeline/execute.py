"""Running a plan: enter it in the manifest, list its stages, and do what the run is missing."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import closing

import numpy as np
import pyarrow.compute as pc

from winnow.config.models import CRITIC, JUDGE, VERIFIER
from winnow.errors import WinnowError
from winnow.judging.judge import EMPTY
from winnow.pipeline.asking import supervise
from winnow.pipeline.backlog import Backlog, Goal
from winnow.pipeline.calls import SandboxPlan
from winnow.pipeline.loop import JobLoop
from winnow.pipeline.meter import Meter
from winnow.pipeline.scheduler import BudgetScheduler, Scheduler
from winnow.pipeline.stages import STAGES
from winnow.pipeline.stages.majority import MajorityStage
from winnow.pipeline.stages.sample import SampleStage
from winnow.pipeline.stages.select import SelectStage, unpicked
from winnow.pipeline.stages.verify import VerifyStage
from winnow.pipeline.unjudged import chosen
from winnow.plan.build import Plan
from winnow.plan.graders import KINDS
from winnow.remote.ledger import ledger_path, read_spend
from winnow.reports.summary import Summary, summarise
from winnow.runtime.machines import Machines
from winnow.selection.majority import find_stand_ins
from winnow.selection.outcomes import counting, stopping_of
from winnow.store import RunWriter, Status
from winnow.store.index import Ints

log = logging.getLogger(__name__)

OnProgress = Callable[[Status], None]

_MANY_PROBLEMS = 5000  # so that finding the work takes about as long as Ray takes to start


def execute(
    plan: Plan,
    writer: RunWriter,
    machines: Machines,
    on_progress: OnProgress | None = None,
    positions: Ints | None = None,
) -> Summary:
    """Run the plan on the problems at these positions, or else on the run's first `--limit`."""

    def show(status: Status) -> None:
        if plan.command != "judge":  # `winnow status` stays with the job that made the candidates
            writer.save_status(status)
        if on_progress:
            on_progress(status)

    _enter(plan, writer)
    try:
        goal = _goal(plan, writer, positions)
        meter = _reach(goal, plan, writer, machines, show)
        for later in _majority_goals(plan, writer):
            _reach(later, plan, writer, machines, lambda _: None)
        if plan.selects:
            _reach(_select_goal(plan, writer, goal.positions), plan, writer, machines, show)
    except WinnowError:
        _forget_unused_judge(plan, writer)
        raise
    seconds, summary = meter.seconds, summarise(writer.read())
    summary.seconds, summary.spend = seconds, plan.budget.spend()
    meter.status.state = "complete" if summary.complete else "incomplete"
    meter.status.failures = sum(summary.failures.values())
    meter.tick(len(goal.positions), force=True)
    return summary


def _enter(plan: Plan, writer: RunWriter) -> None:
    manifest, job, score_only = writer.manifest, plan.job, plan.job.work.score_only
    names = {role: grader.name for role, grader in plan.graders.items()}
    for role, grader in plan.graders.items():
        if manifest.register(KINDS[role], grader.name, grader.identity) != grader.name:
            raise WinnowError(f"{plan.out} changed while this command started: repeat it")
    if plan.sampler:
        for key in ("scorer", "verifier"):
            if (earlier := manifest.job.get(key)) and earlier not in names.values():
                log.info("this job does not use %s, but its stored results are kept", earlier)
        manifest.sampling = plan.sampler.identity
        manifest.job = job.stopping.stored() | {
            "scorer": plan.decider and names[plan.decider],
            "judge": names.get(JUDGE),
            "score_only": score_only,
            "search": job.search.search,
        }
    elif score_only == "correct":
        manifest.job["score_only"] = score_only
    elif CRITIC in names and manifest.job.get("scorer", names[CRITIC]) == names[CRITIC]:
        manifest.job.pop("score_only", None)  # this job gives the scores that were left out
    if VERIFIER in names:
        manifest.job["verifier"] = names[VERIFIER]
    if plan.checker:
        manifest.checker = plan.checker
        manifest.job.pop("majority_share", None)
        if job.majority.share:
            manifest.job["majority_share"] = job.majority.share
    manifest.plans.pop(plan.command, None)
    manifest.plans[plan.command] = plan.stored()
    writer.save_manifest()


def _goal(plan: Plan, writer: RunWriter, positions: Ints | None) -> Goal:
    run, retry = writer.read(), plan.job.work.retry_failed
    if positions is None:
        positions = np.arange(len(run.index.problem_ids))[: plan.job.data.limit]
    flags = None
    if plan.command == "judge" and not plan.selects:
        flags = chosen(run, plan.job)
        if not _judge_in_batches(plan, writer, flags):
            return Goal([], positions, chosen=flags)
        run, retry = writer.read(), True
    stages = [stage(plan, run) for stage in STAGES if stage.is_in(plan)]
    if stages and isinstance(sampler := stages[0], SampleStage):
        stopping, unfinished = stopping_of(writer.manifest), sampler.cut_off.flags
        return Goal(stages, positions, stopping, retry_failed=retry, unfinished=unfinished)
    return Goal(stages, positions, chosen=flags, retry_failed=retry)


def _judge_in_batches(plan: Plan, writer: RunWriter, flags: np.ndarray) -> bool:
    """Batches on order are paid for, so they are collected with or without --batch.

    Returns whether any judging is left for the job loop.
    """
    import uvloop

    from winnow.pipeline.judge_batches import BatchJudging, receipts_folder  # slow to import

    batch = plan.job.judging.batch
    if batch or any(receipts_folder(plan.out, plan.graders[JUDGE].name).glob("*")):
        uvloop.run(BatchJudging(writer, plan, flags).run(order=batch))
    return not batch


def _majority_goals(plan: Plan, writer: RunWriter) -> Iterator[Goal]:
    """A majority is known only once its problem has all of its samples, so it comes last.

    Each goal is made when the one before it has been reached.
    """
    run, share = writer.read(), plan.job.majority.share
    if plan.checker is None:
        return
    if share is None:
        deciders = run.view("checks").read(["decided_by"], encoded=["decided_by"])[0]
        if not any("majority" in part.dictionary.to_pylist() for part in deciders.chunks):
            return
    stand_ins = find_stand_ins(run, share) if share else {}
    held = pc.equal(run.outcomes()["decided_by"], "majority").fill_null(False)
    if share is None and pc.any(held).as_py():
        log.info("without --majority-reference, the verdicts by majority are withdrawn")
    flags, positions = (
        counting(run) | np.asarray(held, np.bool_),
        np.arange(len(run.index.problem_ids)),
    )
    yield Goal([MajorityStage(plan, run, stand_ins)], positions, chosen=flags)
    if stand_ins and VerifyStage.is_in(plan):
        positions, retry = np.array(sorted(stand_ins)), plan.job.work.retry_failed
        yield Goal([VerifyStage(plan, writer.read())], positions, retry_failed=retry)


def _select_goal(plan: Plan, writer: RunWriter, positions: Ints) -> Goal:
    run, retry = writer.read(), plan.command == "judge" or plan.job.work.retry_failed
    flags = unpicked(run, plan.graders[JUDGE].name, retry_failed=retry)
    return Goal([SelectStage(plan, run)], positions, chosen=flags, retry_failed=True)


def _reach(
    goal: Goal, plan: Plan, writer: RunWriter, machines: Machines, show: OnProgress
) -> Meter:
    start, job = time.monotonic(), plan.job
    loads_model = any(stage.backends[0].needs.loads_model for stage in goal.stages)
    if loads_model and len(goal.positions) >= _MANY_PROBLEMS:  # a small run may not need it at all
        machines.start_ray_early()
    backlog = Backlog(writer.read(), goal)
    meter = Meter(backlog, writer, show, start)
    meter.tick(0)
    if backlog.has_work():
        sandbox = SandboxPlan(job.tools, job.prompt.seed) if job.tools.tools else None
        scheduler = _scheduler(goal, plan, backlog, writer)
        loop = JobLoop(goal, backlog, scheduler, writer, meter, sandbox)
        with closing(supervise(loop.pools, machines, plan.memory)) as supervisor:
            try:
                loop.run(supervisor)
            finally:
                meter.save_session()
    if goal.stages and isinstance(sampler := goal.stages[0], SampleStage):
        sampler.finish(len(goal.positions))
    return meter


def _scheduler(goal: Goal, plan: Plan, backlog: Backlog, writer: RunWriter) -> Scheduler:
    budget, longest = plan.job.stopping.token_budget, plan.job.decoding.max_tokens
    if budget and longest and goal.stopping:
        cancelled = sum(session.get("cancelled_tokens", 0) for session in writer.manifest.sessions)
        return BudgetScheduler(iter(backlog), budget - backlog.tokens - cancelled, longest)
    # A sample that may not be needed is worth an idle slot, but not a paid call.
    kinds = [stage.backends[0].needs.kind for stage in goal.stages]
    return Scheduler(iter(backlog), speculate=kinds[:1] == ["model"] and "api" not in kinds)


def _forget_unused_judge(plan: Plan, writer: RunWriter) -> None:
    """A mistyped judge must not stay the run's latest, which other commands take by default."""
    if JUDGE not in plan.graders:
        return
    name, run, manifest = plan.graders[JUDGE].name, writer.read(), writer.manifest
    spend = read_spend(writer.path).get(name)
    graded = (run.index.label_rows("judgments", name) >= 0).any()
    failures = run.table("failures", ["maker", "kind"]).to_pylist()
    failed = any(one["maker"] == name and one["kind"] != EMPTY.kind for one in failures)
    if not (graded or failed or (spend and (spend.calls or spend.unconfirmed_calls))):
        del manifest.judges[name]
        manifest.job |= {key: None for key in ("scorer", "judge") if manifest.job.get(key) == name}
        writer.save_manifest()
        ledger_path(writer.path, name).unlink(missing_ok=True)

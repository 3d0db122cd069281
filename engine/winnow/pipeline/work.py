"""Doing what is missing from a run."""

import time
from collections.abc import Callable, Iterable
from contextlib import closing

from winnow.config.job import Job
from winnow.config.sampling import DEFAULT_MAX_TOKENS
from winnow.pipeline.backlog import Backlog, Goal
from winnow.pipeline.calls import SandboxPlan
from winnow.pipeline.loop import JobLoop
from winnow.pipeline.meter import Meter
from winnow.pipeline.scheduler import BudgetScheduler, Scheduler
from winnow.reports.summary import Summary, summarise
from winnow.runtime.machines import Machines
from winnow.runtime.placement import Memory
from winnow.runtime.supervisor import Supervisor
from winnow.store import RunWriter, Status

OnProgress = Callable[[Status], None]

_MANY_PROBLEMS = 5000


def work_and_summarise(
    writer: RunWriter,
    goal: Goal,
    job: Job,
    machines: Machines,
    on_progress: OnProgress | None,
    afterwards: Iterable[Goal] = (),
) -> Summary:
    """`do_work`, as the run's latest job: the one that `winnow status` shows."""

    def show(status: Status) -> None:
        writer.save_status(status)
        if on_progress:
            on_progress(status)

    meter = do_work(writer, goal, job, machines, show)
    for later in afterwards:
        do_work(writer, later, job, machines, lambda _: None)
    seconds, summary = meter.seconds, summarise(writer.read())
    summary.seconds = seconds
    meter.status.state = "complete" if summary.complete else "incomplete"
    meter.status.failures = sum(summary.failures.values())
    meter.tick(len(goal.positions), force=True)
    return summary


def do_work(writer: RunWriter, goal: Goal, job: Job, machines: Machines, show: OnProgress) -> Meter:
    """Bring the run to the goal. Its manifest must be saved."""
    start = time.monotonic()
    loads_model = any(stage.backends[0].needs.loads_model for stage in goal.stages)
    if loads_model and len(goal.positions) >= _MANY_PROBLEMS:  # a small run may not need it at all
        machines.start_ray_early()
    backlog = Backlog(writer.read(), goal)
    meter = Meter(backlog, writer, show, start)
    meter.tick(0)
    if backlog.has_work():
        scheduler = _scheduler(job, goal, backlog, writer)
        sandbox = SandboxPlan(job.tools, job.prompt.seed) if job.tools.tools else None
        loop = JobLoop(goal, backlog, scheduler, writer, meter, sandbox)
        host = machines.host(isolated=any(pool.needs.loads_model for pool in loop.pools))
        memory = Memory(machines.gpu_bytes, job.engine.gpu_memory_utilization)
        with closing(
            Supervisor(loop.pools, host, memory, machines.config.stall_timeout)
        ) as supervisor:
            if machines.config.ray_address is None:  # a cluster may yet grow
                supervisor.check_fit()
            try:
                loop.run(supervisor)
            finally:
                meter.save_session()
    return meter


def _scheduler(job: Job, goal: Goal, backlog: Backlog, writer: RunWriter) -> Scheduler:
    budget = job.stopping.token_budget
    if budget is None or goal.stopping is None:
        # A sample that may not be needed is worth an idle slot, but not a paid call.
        kinds = [stage.backends[0].needs.kind for stage in goal.stages]
        local = kinds[:1] == ["model"]
        # Nor is a scout worth paying for a prompt twice. A problem's beams cannot be parted.
        problems = backlog.unopened if local and not goal.stages[0].whole_groups else None
        return Scheduler(iter(backlog), speculate=local and "api" not in kinds, problems=problems)
    cancelled = sum(session.get("cancelled_tokens", 0) for session in writer.manifest.sessions)
    longest = job.decoding.max_tokens or DEFAULT_MAX_TOKENS
    return BudgetScheduler(iter(backlog), budget - backlog.tokens - cancelled, longest)

"""Doing what is missing from a run, on Ray or in this process."""

import gc
import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from winnow.cluster import placement
from winnow.cluster.start import ray_session
from winnow.config.job import Job
from winnow.config.sampling import DEFAULT_MAX_TOKENS
from winnow.jobs.recipes import SamplerPlan, ScorerPlan, checker_recipe
from winnow.pipeline.backlog import Backlog, Wants
from winnow.pipeline.fleet import Fleet, InlineFleet
from winnow.pipeline.loop import JobLoop
from winnow.pipeline.meter import Meter
from winnow.pipeline.scheduler import BudgetScheduler, Scheduler
from winnow.pipeline.station import SLOW_FACTOR, Recipe, Stage
from winnow.selection.summary import Summary, summarise
from winnow.store import Run, RunWriter, Status
from winnow.store.index import Ints

log = logging.getLogger(__name__)

OnProgress = Callable[[Status], None]

_MANY_PROBLEMS = 5000


@contextmanager
def machines(job: Job) -> Iterator[int | None]:
    """Joins the job's cluster, if it names one. Yields one card's memory, or None with no card."""
    if job.work.ray_address is None:
        yield placement.local_card_bytes()
        return
    with ray_session(job.work.ray_address):
        from winnow.cluster import nodes

        yield nodes.card_bytes(SLOW_FACTOR * job.work.stall_timeout)


@dataclass(frozen=True)
class Stages:
    sampler: SamplerPlan | None
    scorer: ScorerPlan | None
    card_bytes: int | None


def do_work(
    writer: RunWriter,
    job: Job,
    stages: Stages,
    wants: Wants,
    positions: Ints,
    on_progress: OnProgress | None,
) -> Summary:
    """Bring the problems at `positions` to what the job wants. The manifest must be saved."""
    began, start = datetime.now(UTC), time.monotonic()

    def show(status: Status) -> None:
        writer.save_status(status)
        if on_progress:
            on_progress(status)

    with _backlog(job, writer.read(), positions, wants) as backlog:
        scheduler = _scheduler(job, stages.sampler, backlog, writer)
        meter, fleet = Meter(backlog, show, start), None
        meter.tick(0)
        try:
            if backlog.has_work():
                with _fleet(job, stages) as fleet:
                    JobLoop(job, wants, backlog, scheduler, fleet, writer, meter).run()
        finally:
            seconds = {"all": time.monotonic() - start, "start-up": meter.start_up, **meter.busy}
            if fleet and meter.busy:
                writer.manifest.sessions.append(_session(began, seconds, fleet, meter))
                writer.save_manifest()
    del backlog, scheduler
    summary = summarise(writer.read())
    summary.seconds = seconds
    meter.status.state = "complete" if summary.complete else "incomplete"
    meter.status.failures = sum(summary.failures.values())
    meter.tick(len(positions), force=True)
    return summary


@contextmanager
def _backlog(job: Job, run: Run, positions: Ints, wants: Wants) -> Iterator[Backlog]:
    """Ray starts while a large run is read. A small one may turn out not to need it."""
    with ThreadPoolExecutor(1, "winnow-backlog") as thread, ExitStack() as stack:
        reading = thread.submit(Backlog, run, positions, wants)
        if len(positions) >= _MANY_PROBLEMS and not job.work.in_process:
            stack.enter_context(ray_session(job.work.ray_address))
        yield reading.result()


def _session(
    began: datetime, seconds: dict[str, float], fleet: Fleet, meter: Meter
) -> dict[str, Any]:
    return {
        "started": began.isoformat(timespec="seconds"),
        "seconds": {name: round(value, 3) for name, value in seconds.items()},
        "gpus": fleet.gpus,
        "cancelled_tokens": meter.cancelled_tokens,
        "sampler": meter.sampler and {"backend": meter.sampler.backend, **meter.sampler.used},
    }


@contextmanager
def collecting_seldom() -> Iterator[None]:
    """A job's records are freed by their counts, so looking for cycles among them is waste."""
    before = gc.get_threshold()
    gc.set_threshold(100_000)
    try:
        yield
    finally:
        gc.set_threshold(*before)


def _scheduler(
    job: Job, sampler: SamplerPlan | None, backlog: Backlog, writer: RunWriter
) -> Scheduler:
    speculate, budget = bool(sampler and sampler.speculates), job.stopping.token_budget
    if budget is None or sampler is None:
        return Scheduler(iter(backlog), speculate=speculate)
    cancelled = sum(session.get("cancelled_tokens", 0) for session in writer.manifest.sessions)
    longest = job.decoding.max_tokens or DEFAULT_MAX_TOKENS
    return BudgetScheduler(iter(backlog), budget - backlog.tokens - cancelled, longest)


@contextmanager
def _fleet(job: Job, stages: Stages) -> Iterator[Fleet]:
    sampler, scorer, patience = stages.sampler, stages.scorer, job.work.stall_timeout
    recipes: dict[Stage, Recipe] = {"check": checker_recipe(job.checking)}
    if sampler:
        recipes["sample"] = sampler.recipe
    if scorer:
        recipes["score"] = scorer.recipe
    needs = placement.Needs(
        samples=sampler is not None,
        scores=scorer is not None,
        sampler_bytes=sampler.weights if sampler else None,
        scorer_bytes=scorer.weights if scorer else 0,
        card_bytes=stages.card_bytes,
        memory=job.engine.gpu_memory_utilization,
        tensor_parallel=job.engine.tensor_parallel_size,
        replicas_per_gpu=sampler.replicas_per_gpu if sampler and not job.work.in_process else 1,
        scorer_gpus=job.work.scorer_gpus or 0,
    )
    share = placement.shares(needs)
    if share.take_turns:
        log.info("the model and the critic do not fit on a card together, so they take turns")
    if job.work.in_process:
        memory: dict[Stage, float] = {"sample": share.sampler, "score": share.scorer}
        gpus = needs.tensor_parallel if stages.card_bytes else 0
        with closing(InlineFleet(recipes, memory, patience, share.take_turns, gpus)) as inline:
            yield inline
        return
    with ray_session(job.work.ray_address):
        from winnow.cluster import nodes
        from winnow.cluster.fleet import RayFleet

        if job.work.ray_address is None:  # a cluster may yet grow
            placement.check_fit(nodes.alive(), needs)
        with closing(RayFleet(recipes, needs, patience)) as fleet:
            yield fleet

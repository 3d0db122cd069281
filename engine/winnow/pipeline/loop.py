"""The job loop. Every result is stored before anything else is done with it."""

import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from winnow.pipeline.backlog import Backlog, Goal
from winnow.pipeline.calls import CallClient, SandboxPlan
from winnow.pipeline.meter import Meter
from winnow.pipeline.scheduler import Scheduler
from winnow.pipeline.stages.base import Stage
from winnow.pipeline.stages.sample import SampleStage
from winnow.pipeline.state import ProblemState, Sample
from winnow.records import Failure
from winnow.runtime.pool import Client, WorkerPool
from winnow.runtime.sigterm import holding_sigterm
from winnow.runtime.supervisor import AnyPool, Supervisor
from winnow.runtime.tasks import by_group
from winnow.runtime.worker import In, Out, WorkerInfo
from winnow.store import RunWriter

# Sampling pauses when so many bytes of candidates wait for labels. It also ends a turn.
_WAITING_BYTES = 32 << 20
_TURN_BYTES = 400 << 20
_STEP_SECONDS = 0.2
# No sample starts while more wait for their code than this, and than the samplers can hold.
_WAITING_CALLS = 256
# A sample that runs for so long is saved this often, in case its worker or the job is killed.
_SAVE_SECONDS = 120.0

Finished = list[tuple[Sample, Any]]


class _StageClient(Client[Sample, In, Out]):
    """Joins a stage to its pool of workers."""

    def __init__(
        self,
        stage: Stage[In, Out],
        work: int,
        meter: Meter,
        finish: Callable[["_StageClient[In, Out]", Finished], None],
    ) -> None:
        self.stage, self._meter, self._finish = stage, meter, finish
        self.left = work  # at most
        self.pool = WorkerPool(
            stage.name, stage.backends, self, work=work, whole_groups=stage.whole_groups
        )

    def pack(self, tasks: list[Sample]) -> In:
        return self.stage.pack(tasks)

    def finished(self, results: list[tuple[Sample, Out | Failure]]) -> None:
        self._finish(self, self.stage.spread(results))

    def unfinished(self, results: list[tuple[Sample, Any]]) -> None:
        assert isinstance(self.stage, SampleStage)
        self.stage.save(results)

    def worker_started(self, info: WorkerInfo) -> None:
        self._meter.started(self.stage.name, self.pool.backend.name, info.used)

    def worker_returned(self, tasks: int, seconds: float) -> None:
        self._meter.busy[self.stage.name] += seconds


class JobLoop:
    def __init__(
        self,
        goal: Goal,
        backlog: Backlog,
        scheduler: Scheduler,
        writer: RunWriter,
        meter: Meter,
        sandbox: SandboxPlan | None,
    ) -> None:
        self._backlog, self._scheduler = backlog, scheduler
        self._writer, self._meter = writer, meter
        self._n = goal.stopping.config.n if goal.stopping else 0
        self._stages = [
            _StageClient(stage, backlog.work[stage.name], meter, self._returned)
            for stage in goal.stages
        ]
        self._sampler = self._stages[0] if goal.stopping else None
        # A stage with nothing to do gets no workers, and leaves its share of the GPUs to the rest.
        self.pools: list[AnyPool] = [
            one.pool for one in self._stages if backlog.work[one.stage.name]
        ]
        self._unfinished, self._saves, self._saved_at = backlog.unopened, 0, time.monotonic()
        self._calls: CallClient | None = None
        if sandbox and (sampler := self._sampler) and (work := backlog.work["sample"]):
            finish = partial(self._finish, sampler)
            self._calls = CallClient(sandbox, sampler.pool, work, meter, finish)
            self.pools.insert(1, self._calls.pool)

    def run(self, supervisor: Supervisor) -> None:
        sampler = self._sampler
        while True:  # a program's own handler of SIGTERM may let the job go on
            with holding_sigterm(lambda: bool(sampler and sampler.pool.ready)) as terminated:
                while not terminated:
                    if not self._admit(_TURN_BYTES if supervisor.takes_turns else _WAITING_BYTES):
                        return
                    self._step(supervisor)
                if sampler:
                    supervisor.save(sampler.pool)
                    sampler.unfinished(self._calls.between_turns() if self._calls else [])

    def _step(self, supervisor: Supervisor) -> None:
        self._foresee()
        supervisor.step(_STEP_SECONDS)
        if sampler := self._sampler:
            self._save_long_samples(sampler)
            self._meter.status.tokens_in_flight = sampler.pool.tokens_in_flight
            if reads := sampler.pool.full_reads:
                self._meter.tokens_a_full_read = round(sampler.pool.tokens / reads, 3)
        self._meter.tick(self._scheduler.finished, supervisor.gpus)

    def _save_long_samples(self, sampler: _StageClient[Any, Any]) -> None:
        """The workers are asked in turn, so that the driver holds the samples of only one."""
        loads = sampler.pool.loads
        if loads and time.monotonic() - self._saved_at > _SAVE_SECONDS / len(loads):
            self._saves, self._saved_at = (self._saves + 1) % len(loads), time.monotonic()
            loads[self._saves].save(only_old=True)
            if self._calls and not self._saves:
                sampler.unfinished(self._calls.between_turns())

    def _admit(self, waiting_bytes: int) -> bool:
        """Take on work while there is room for it. False when none is left anywhere."""
        pools, sampler = self.pools, self._sampler and self._sampler.pool
        full, most = sys.maxsize, self._n
        if sampler:
            full = sampler.pending + sampler.room((self._backlog.unopened + 1) * self._n)
            most = most if self._stages[0].stage.whole_groups else sampler.slots or 1
            if self._calls and self._calls.pool.pending > max(full, _WAITING_CALLS):
                full = 0
        while (
            (sampler.pending if sampler else 0) < full
            and sum(pool.pending_bytes for pool in pools) < waiting_bytes
            and (
                state := self._scheduler.next(most, cheap=bool(sampler and sampler.has_cheap_room))
            )
        ):
            self._move(state)
        return any(pool.pending for pool in pools)

    def _foresee(self) -> None:
        """Say what is still to come, so that each pool has the workers that it can use.

        Models load while the sampler does. Checkers start quickly, so they wait for it.
        """
        most = self._n * (self._unfinished - self._scheduler.finished) if self._n else sys.maxsize
        for client in self._stages:
            client.pool.left = min(client.left, most)
        if self._calls:
            self._calls.pool.left = self._stages[0].pool.left
        if self._sampler and (sampler := self._sampler.pool).pending:
            for pool in self.pools:
                pool.expected = pool.backend.needs.kind != "cpus" or sampler.ready > 0

    def _returned(self, client: _StageClient[Any, Any], results: Finished) -> None:
        if self._calls and client is self._sampler:
            results = self._calls.take_paused(results)
        self._finish(client, results)

    def _finish(self, client: _StageClient[Any, Any], results: Finished) -> None:
        self._store(client, results)
        for samples in by_group(sample for sample, _ in results).values():
            samples[0].state.advance(samples)
            self._move(samples[0].state)

    def _store(self, client: _StageClient[Any, Any], results: Finished) -> None:
        counts = client.stage.store(self._writer, results)
        client.left -= len(results)
        self._meter.count(client.stage.name, client.pool.backend.name, counts)
        if client is self._sampler:
            self._scheduler.spent(len(results), counts.tokens)

    def _move(self, state: ProblemState) -> None:
        """Send the problem's samples on to their next stages."""
        while (moves := state.moves()).sent or moves.cancelled:
            self._stages[0].pool.cancel(moves.cancelled)
            if self._calls:
                self._calls.cancel(moves.cancelled)
            for place, samples in moves.sent:
                client = self._stages[place]
                asked, answered = client.stage.screen(samples)
                if self._calls and client is self._sampler:
                    asked = self._calls.take_unanswered(asked)
                client.pool.put(asked)
                if answered:
                    self._store(client, answered)
                    state.advance([sample for sample, _ in answered])
        self._scheduler.changed(state)

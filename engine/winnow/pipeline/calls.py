"""The driver's side of the loop of turns: a sample goes to and fro between two pools.

It becomes a candidate only when it is whole.
"""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

from winnow.config.tools import ToolConfig
from winnow.pipeline.meter import Meter
from winnow.pipeline.stages.sample import sample_seed
from winnow.pipeline.state import Sample
from winnow.records import Candidate, Failure, Turn
from winnow.runtime.adapters import Drawn
from winnow.runtime.placement import Needs
from winnow.runtime.pool import CANCELLED, Client, WorkerPool
from winnow.runtime.tasks import Task
from winnow.runtime.worker import Backend, Call, Results, WorkerInfo
from winnow.tools.runner import CallRunner, Calls

Turns = tuple[Turn, ...]
Sampled = list[tuple[Sample, Drawn | Failure]]

_COLLECT_SECONDS = 0.1  # at most; a new call waits for two of these
_SLOTS_A_CORE = 4  # most cells take milliseconds, far less than the way to the driver and back
_SAMPLES_A_WORKER = 8  # that are worth starting one more for


class SandboxWorker:
    def __init__(self, config: ToolConfig, _memory: float) -> None:
        self._runner = CallRunner(config)
        sandbox = self._runner.sandbox
        self.info = WorkerInfo(_SLOTS_A_CORE * sandbox.concurrency, sandbox.used)

    def step(self, call: Call[list[Calls]]) -> Results[Turns]:
        for first, parcel in call.parcels:
            for ticket, calls in enumerate(parcel, first):
                self._runner.submit(ticket, calls)
        self._runner.cancel(call.cancelled)
        return Results(self._runner.collect(_COLLECT_SECONDS))

    def close(self) -> None:
        self._runner.close()


@dataclass(frozen=True)
class SandboxPlan:
    config: ToolConfig
    seed: int  # the run's

    @property
    def backend(self) -> Backend[list[Calls], Turns]:
        kind: Literal["api", "node"] = "api" if self.config.sandbox_url else "node"
        needs = Needs(kind, tasks_per_worker=_SAMPLES_A_WORKER)
        name = "service" if self.config.sandbox_url else "local"
        return Backend(name, partial(SandboxWorker, self.config), needs)


@dataclass(slots=True, eq=False)
class _Session(Task):
    """A sample that has made a call. The same task carries each of its turns to its interpreter."""

    sample: Sample
    number: int
    ended: bool = False
    running: bool = False


class CallClient(Client[_Session, list[Calls], Turns]):
    def __init__(
        self,
        plan: SandboxPlan,
        sampler: WorkerPool[Sample, Any, Any],
        work: int,
        meter: Meter,
        finish: Callable[[Sampled], None],
    ) -> None:
        """`finish` takes the samples that end while they are here."""
        self.pool = WorkerPool("sandbox", [plan.backend], self, work=work)
        self._seed, self._sampler, self._meter, self._finish = plan.seed, sampler, meter, finish
        self._sessions: dict[Sample, _Session] = {}
        self._numbers = itertools.count()

    def take_paused(self, results: Sampled) -> Sampled:
        """Send on the samples that wait for a result, and return those that have ended."""
        ended: Sampled = []
        for sample, result in results:
            if isinstance(result, Failure):
                ended.append(self._end(sample, result))
                continue
            drawn, hashes = result
            if earlier := sample.paused:
                family = earlier.thinking_format or drawn.thinking_format
                drawn = replace(drawn, prompt_tokens=earlier.prompt_tokens, thinking_format=family)
            if drawn.finish_reason != "tool_calls":
                ended.append(self._end(sample, (drawn, hashes)))
                continue
            sample.paused = drawn
            if _is_wanted(sample):
                self._run_calls(sample)
            else:
                ended.append(self._end(sample, CANCELLED))
        return ended

    def take_unanswered(self, samples: list[Sample]) -> list[Sample]:
        """Send on those that an earlier job left waiting for a result, and return the rest."""
        rest = []
        for sample in samples:
            if sample.paused and sample.paused.turns[-1].tool_calls:
                self._run_calls(sample)
            else:
                rest.append(sample)
        return rest

    def between_turns(self) -> list[tuple[Sample, Candidate]]:
        """Each sample that has made a call, as it was after its last whole turn."""
        return [(sample, sample.paused) for sample in self._sessions if sample.paused]

    def cancel(self, samples: Iterable[Sample]) -> None:
        sessions = filter(None, map(self._sessions.get, samples))
        self.pool.cancel([session for session in sessions if session.running])

    def pack(self, tasks: list[_Session]) -> list[Calls]:
        return list(map(self._calls_of, tasks))

    def finished(self, results: list[tuple[_Session, Turns | Failure]]) -> None:
        ended: Sampled = []
        for session, turns in results:
            sample, session.running = session.sample, False
            if session.ended or (paused := sample.paused) is None:
                continue
            if not _is_wanted(sample):
                ended.append(self._end(sample, CANCELLED))
            elif isinstance(turns, Failure):
                ended.append(self._end(sample, turns))
            else:
                sample.paused = replace(paused, turns=(*paused.turns, *turns))
                self._sampler.put_back(sample)
        if ended:
            self._finish(ended)

    def worker_started(self, info: WorkerInfo) -> None:
        self._meter.started(self.pool.name, self.pool.backend.name, info.used)

    def worker_returned(self, tasks: int, seconds: float) -> None:
        self._meter.busy[self.pool.name] += seconds

    def _run_calls(self, sample: Sample) -> None:
        if sample not in self._sessions:
            number = next(self._numbers)
            self._sessions[sample] = _Session(number, 0, sample, number)
        self._sessions[sample].running = True
        self.pool.put_back(self._sessions[sample])

    def _calls_of(self, session: _Session) -> Calls:
        sample = session.sample
        if session.ended or sample.paused is None:
            return Calls(session.number, 0, ())
        seed = sample_seed(self._seed, sample.state.problem.id, sample.index)
        *earlier, last = sample.paused.turns
        answered = tuple(call for turn in earlier for call in turn.tool_calls)
        return Calls(session.number, seed, last.tool_calls, answered)

    def _end(self, sample: Sample, result: Drawn | Failure) -> tuple[Sample, Drawn | Failure]:
        paused, sample.paused = sample.paused, None
        if session := self._sessions.pop(sample, None):
            session.ended = True
            self.pool.put_back(session)
        if paused and result is CANCELLED:  # its tokens count against a budget
            cancelled = Candidate(paused.problem_id, paused.index, "", "cancelled", paused.tokens)
            return sample, (cancelled, cancelled.hashes)
        return sample, result


def _is_wanted(sample: Sample) -> bool:
    return sample.state.needs(sample.index, 0)

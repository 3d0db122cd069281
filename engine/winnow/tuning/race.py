"""Each contender samples for some seconds, in processes of its own, with a GPU to itself."""

import logging
import multiprocessing
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection

from winnow.config.job import Job
from winnow.errors import InputError, WinnowError
from winnow.model.cache import cache_size
from winnow.plan.models import samples_locally, with_sampling_defaults
from winnow.records import Candidate, Failure, Key
from winnow.runtime.gpus import gpu_bytes
from winnow.sampling.choose import contenders, make_sampler
from winnow.sampling.tuned import Contender, Tuned
from winnow.stages import Sampler
from winnow.tuning.workload import Workload, workload

_log = logging.getLogger(__name__)

_QUEUED = 1.5  # samples for each slot, as in a job
_POLL_SECONDS = 0.25
_SETTLED_POLLS = 8  # with no further sample starting, after which the prefill is over
_CLEAR_LEAD = 1.03  # a smaller lead over an earlier contender may be noise
_EXIT_SECONDS = 30


@dataclass(frozen=True)
class Lap:
    contender: Contender
    tokens_per_second: float | None
    failure: str | None = None
    won: bool = False


def tune(source: str | None, job: Job, seconds: float) -> list[Lap]:
    """Race, and remember the winner for later jobs."""
    if not samples_locally(job):
        raise InputError("name a local model to tune for, with --model")
    job = with_sampling_defaults(job)
    settings, gpu = (job.engine, job.decoding, job.precision), gpu_bytes()
    field, work, laps = contenders(*settings, gpu), workload(source, job), []
    _log.info("timing %d configurations for %g s each, on %s", len(field), seconds, work.about)
    for contender in field:
        _log.info("starting %s", contender)
        try:
            laps.append(Lap(contender, _race(contender, work, seconds, gpu)))
        except WinnowError as error:
            laps.append(Lap(contender, None, str(error)))
    fastest = max(lap.tokens_per_second or 0 for lap in laps)
    if not fastest:
        why = "; ".join(f"{lap.contender}: {lap.failure or 'it drew nothing'}" for lap in laps)
        raise WinnowError(f"no backend could sample: {why}")
    winner = next(lap for lap in laps if (lap.tokens_per_second or 0) * _CLEAR_LEAD >= fastest)
    Tuned(*settings, gpu).keep(winner.contender)
    return [replace(lap, won=lap is winner) for lap in laps]


def _race(contender: Contender, work: Workload, seconds: float, gpu: int | None) -> float:
    spawn, pipes, processes = multiprocessing.get_context("spawn"), [], []
    try:
        for number in range(contender.replicas_per_gpu):
            ours, theirs = spawn.Pipe()
            arguments = (theirs, contender, work, number, seconds, gpu)
            processes.append(spawn.Process(target=_replica, args=arguments))
            processes[-1].start()
            theirs.close()
            pipes.append(ours)
        for pipe in pipes:
            _answer(pipe)
        for pipe in pipes:
            pipe.send("go")
        return sum(map(_answer, pipes))
    finally:
        for pipe in pipes:
            pipe.close()
        for process in processes:
            process.join(_EXIT_SECONDS)
            process.kill()


def _answer(pipe: Connection) -> float:
    try:
        answer: float | str = pipe.recv()
    except EOFError:
        answer = "its process ended"
    if isinstance(answer, str):
        raise WinnowError(answer)
    return answer


def _replica(
    pipe: Connection,
    contender: Contender,
    work: Workload,
    seed: int,
    seconds: float,
    gpu: int | None,
) -> None:
    job = work.job
    engine = replace(job.engine, backend=contender.backend, draft=contender.draft)  # type: ignore[arg-type]
    memory = engine.gpu_memory_utilization / contender.replicas_per_gpu
    try:
        sampler = make_sampler(
            contender.backend, engine, job.precision, memory=memory, decoding=job.decoding
        )
        with closing(sampler):
            pipe.send(0.0)
            pipe.recv()
            pipe.send(_Feeder(sampler, work, seed, gpu and int(gpu * memory)).rate(seconds))
    except (EOFError, BrokenPipeError, KeyboardInterrupt):  # the race is off
        return
    except Exception as error:
        pipe.send(
            str(error) if isinstance(error, WinnowError) else f"{type(error).__name__}: {error}"
        )


class _Feeder:
    """Keeps a sampler full, and counts what it draws."""

    def __init__(self, sampler: Sampler, work: Workload, seed: int, room: int | None) -> None:
        self._sampler, self._requests, self._long = sampler, work.requests(seed), bool(work.texts)
        engine = work.job.engine
        self._size = cache_size(
            str(engine.model), work.job.precision, kv_cache_dtype=engine.kv_cache_dtype
        )
        self._room = room
        self._given: dict[Key, int] = {}  # the tokens that each unfinished draw started with
        self._tokens = 0  # of the finished draws

    def rate(self, seconds: float) -> float:
        """Tokens a second, without the prefill of samples that start part-way through."""
        calm, started = 0, 0
        while self._long and calm < _SETTLED_POLLS:
            self._poll()
            before, started = started, max(started, sum(map(bool, self._drawn_so_far())))
            calm = calm + 1 if started == before and (started or self._tokens) else 0
        before, began = self._tokens + sum(self._drawn_so_far()), time.monotonic()
        while time.monotonic() - began < seconds:
            self._poll()
        self._sampler.cancel(list(self._given))
        taken = time.monotonic() - began
        while self._given:
            self._count(self._sampler.collect(0))
        return (self._tokens - before) / taken

    def _poll(self) -> None:
        wanted = _QUEUED * self._sampler.info.slots
        while len(self._given) < wanted and not self._fills_memory():
            request = next(self._requests)
            self._given |= {(request.problem_id, d.index): len(d.token_ids) for d in request.draws}
            self._sampler.submit([request])
        self._count(self._sampler.collect(_POLL_SECONDS))

    def _fills_memory(self) -> bool:
        held = map(self._size.sequence_bytes, self._given.values())
        return self._long and self._room is not None and sum(held) > self._room

    def _count(self, results: list[Candidate | Failure]) -> None:
        for one in results:
            given = self._given.pop((one.problem_id, one.index))
            if isinstance(one, Candidate):
                self._tokens += max(0, (one.tokens or 0) - given)
            elif not self._tokens and not self._given:
                raise InputError(one.message)

    def _drawn_so_far(self) -> Iterator[int]:
        streams = self._sampler.so_far() if self._long else []  # type: ignore[attr-defined]
        return ((one.tokens or 0) - self._given[one.problem_id, one.index] for one in streams)

"""What the routes share: the pools, and the limits on what may wait for them."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from winnow.cluster.serving import Replica
from winnow.config.scoring import ScoringConfig
from winnow.config.serving import ServeConfig
from winnow.errors import WinnowError
from winnow.records import Check, Failure, Score
from winnow.stages import Request
from winnow_serving.http.batcher import Batcher, Pair
from winnow_serving.http.errors import ApiError, unavailable
from winnow_serving.http.generator import Generation, Generator
from winnow_serving.http.layout import Layout, Placed
from winnow_serving.http.metrics import Metrics
from winnow_serving.http.pool import Pool, Seat

log = logging.getLogger("winnow.serve")

# A few forward passes: the scorer tokenises one while the device runs another.
_BATCH_CHARS = {"cpu": 32_000, "gpu": 400_000, "checker": 200_000}


class Service:
    def __init__(self, config: ServeConfig, scoring: ScoringConfig, layout: Layout) -> None:
        self.config, self.scoring, self.plan = config, scoring, layout.plan
        self.metrics = metrics = Metrics()
        self.started = False
        self._queued = 0
        metrics.queued.set_function(lambda: self._queued)
        locks: dict[tuple[str, ...], asyncio.Lock] = defaultdict(asyncio.Lock)

        def seats(placed: Sequence[Placed]) -> list[Seat]:
            return [
                Seat(
                    Replica(p.make, p.environment),
                    locks[p.cards[:1]] if p.cards else asyncio.Lock(),
                )
                for p in placed
            ]

        checkers, chars = seats(layout.checkers), _BATCH_CHARS["gpu" if layout.on_gpu else "cpu"]
        self._checker = Batcher[Check](
            "checker", checkers, metrics, "check", _BATCH_CHARS["checker"]
        )
        self._scorer = None
        if layout.scorers:
            self._scorer = Batcher[Score](
                "scorer", seats(layout.scorers), metrics, "score_groups", chars
            )
        writers: dict[str | None, Generator] = {
            name: Generator(
                "model" if name == layout.model_writer else "critic", seats(all_), metrics
            )
            for name, all_ in layout.writers.items()
        }
        self.model_name = layout.model_writer
        self.model, self.critic = (
            writers.get(layout.model_writer),
            writers.get(layout.critic_writer),
        )
        self.pools: list[Pool] = [p for p in (self._checker, self._scorer, *writers.values()) if p]

    async def run(self) -> None:
        """Load the replicas and keep them working, until cancelled or one cannot be loaded."""
        try:
            async with asyncio.TaskGroup() as tasks:
                for pool in self.pools:
                    pool.start(tasks, self._note_ready)
        except* WinnowError as errors:
            raise errors.exceptions[0] from None
        finally:
            for pool in self.pools:
                pool.stop()

    @property
    def ready(self) -> bool:
        return all(pool.live for pool in self.pools)

    def check_room(self, count: int = 1) -> None:
        """While a dead replica is replaced, work waits: a trainer may not retry for so long."""
        if not self.started:
            raise unavailable("the model is still loading", "loading")
        if self._queued and self._queued + count > self.config.max_queue:
            raise unavailable(f"the queue is full, at {self._queued} (--max-queue)", "overloaded")

    def check_count(self, count: int) -> None:
        if count > (most := self.config.max_responses):
            message = f"a request may hold {most} responses or samples, not {count}"
            raise ApiError(400, f"{message} (--max-responses)", code="too_many_responses")

    @contextmanager
    def admit(self, count: int) -> Iterator[None]:
        """A request's place in the queue, held through all its stages."""
        self.check_count(count)
        self.check_room(count)
        self._queued += count
        try:
            yield
        finally:
            self._queued -= count

    async def check(self, pairs: Sequence[Pair]) -> list[Check | Failure]:
        return await self._checker.ask(pairs)

    async def score(self, pairs: Sequence[Pair]) -> list[Score | Failure]:
        """The critic's scores; with no critic, 1 for a correct answer and 0 for any other."""
        if self._scorer:
            return await self._scorer.ask(pairs)
        return [_as_score(check) for check in await self.check(pairs)]

    @contextmanager
    def generate(self, writer: Generator, requests: Sequence[Request]) -> Iterator[Generation]:
        with self.admit(sum(len(r.draws) for r in requests)), writer.open(requests) as generation:
            yield generation

    def _note_ready(self) -> None:
        if self.ready and not self.started:
            self.started = True
            log.info("ready")


def _as_score(check: Check | Failure) -> Score | Failure:
    if isinstance(check, Failure):
        return check
    if check.verdict in (None, "undecided"):
        return Failure("undecided", check.reason or "there is no reference")
    return Score(float(check.correct))

"""What the routes share: the pools, and the limits on what may wait for them."""

import asyncio
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from winnow.answers import is_failure
from winnow.answers.extract.question import read_question
from winnow.answers.extract.response import extract
from winnow.answers.ruling import UNFINISHED
from winnow.answers.verdicts import verify
from winnow.config.scoring import ScoringConfig
from winnow.config.serving import ServeConfig
from winnow.records import Check, Failure, Judgment, Problem, Score
from winnow.runtime.host import Host
from winnow.runtime.supervisor import Supervisor
from winnow.stages import Request
from winnow.thinking import split
from winnow_serving.http.bridge import Bridge, ServedPool
from winnow_serving.http.errors import ApiError, unavailable
from winnow_serving.http.generating import Generation, Generator
from winnow_serving.http.labelling import Labeller, Pair
from winnow_serving.http.layout import Layout
from winnow_serving.http.metrics import Metrics
from winnow_serving.http.scales import scale_of
from winnow_serving.http.verifying import ServedVerifier

log = logging.getLogger("winnow.serve")


class Service:
    def __init__(
        self, config: ServeConfig, scoring: ScoringConfig, layout: Layout, host: Host
    ) -> None:
        self.config, self.scoring, self.plan = config, scoring, layout.plan
        self.scale = scale_of(layout.plan)
        # A critic or the user's checker can score without a reference.
        self.needs_reference = not layout.plan and not layout.own_checker
        self.metrics = metrics = Metrics()
        self.started = False
        self._queued = 0
        metrics.queued.set_function(lambda: self._queued)
        self._bridge = bridge = Bridge()
        self._checker = Labeller[Check]("checker", layout.checker, bridge, metrics)
        self._verifier = None
        if layout.verifier:
            backends, referral = layout.verifier
            labeller = Labeller[Judgment]("verifier", backends, bridge, metrics)
            self._verifier = ServedVerifier(labeller, referral)
        self._scorer = None
        if layout.scorer:
            self._scorer = Labeller[Score]("scorer", layout.scorer, bridge, metrics)
        writers: dict[str | None, Generator] = {
            name: Generator(
                "model" if name == layout.model_writer else "critic", one, bridge, metrics
            )
            for name, one in layout.writers.items()
        }
        self.model_name, self.model_max_tokens = layout.model_writer, layout.model_max_tokens
        self.model, self.critic = writers.get(self.model_name), writers.get(layout.critic_writer)
        served: list[ServedPool[Any, Any, Any] | None] = [self._checker, self._scorer]
        served.insert(1, self._verifier.labeller if self._verifier else None)
        self._pools = [one.pool for one in (*served, *writers.values()) if one]
        self._supervisor = Supervisor(self._pools, host, layout.memory, config.stall_timeout)
        if config.cluster is None:  # a cluster may yet grow
            self._supervisor.check_fit()

    async def run(self) -> None:
        """Load the workers and keep them working, until cancelled or a model cannot be loaded."""
        await self._bridge.run(self._supervisor, self._note_ready)

    @property
    def ready(self) -> bool:
        return all(pool.ready for pool in self._pools)

    def check_room(self, count: int = 1) -> None:
        """While a dead worker is replaced, work waits: a trainer may not retry for so long."""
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

    async def check(
        self, pairs: Sequence[Pair], cut_off: Sequence[bool] = ()
    ) -> list[Check | Failure]:
        checks = await self._checker.ask(pairs, cut_off)
        return await self._verifier.settle(pairs, cut_off, checks) if self._verifier else checks

    async def score(
        self, pairs: Sequence[Pair], *, as_reward: bool = False
    ) -> list[Score | Failure]:
        """The critic's scores; with no critic, 1 for a correct answer and 0 for any other.

        An answer that the rules leave undecided has no score, but `as_reward` it pays 0, as
        does one that is not marked.
        """
        pairs = [(problem, self.shown(response)) for problem, response in pairs]
        if self._scorer:
            return await self._scorer.ask(pairs)
        if as_reward and self.needs_reference and not self.config.reward_unmarked:
            pairs = await asyncio.to_thread(_without_unmarked, pairs)
        return [as_score(check, as_reward=as_reward) for check in await self.check(pairs)]

    def shown(self, response: str) -> str:
        """What a critic reads: as in a job, the answer. Thinking that never ends leaves none."""
        return response if self.config.score_reasoning else split(response).text

    @contextmanager
    def generate(self, writer: Generator, requests: Sequence[Request]) -> Iterator[Generation]:
        with self.admit(sum(len(r.draws) for r in requests)), writer.open(requests) as generation:
            yield generation

    def _note_ready(self) -> None:
        if self.ready and not self.started:
            self.started = True
            log.info("ready")


def _without_unmarked(pairs: Sequence[Pair]) -> list[Pair]:
    return [(problem, text if _may_be_paid(problem, text) else "") for problem, text in pairs]


def _may_be_paid(problem: Problem, text: str) -> bool:
    """Without the problem's text, only the strict rules refuse what may be an echo of it."""
    if extract(text, read_question(problem.text), strict=True).answer is None:
        return False
    return bool(problem.text) or verify(problem.reference, text, strict=True).reason != UNFINISHED


def as_score(check: Check | Failure, *, as_reward: bool) -> Score | Failure:
    if isinstance(check, Failure):
        return check
    if is_failure(check) or (check.verdict == "undecided" and not as_reward):
        return Failure("undecided", check.reason or "there is no reference")
    return Score(float(check.correct))

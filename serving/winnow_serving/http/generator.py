"""Generation across requests: all of them share each replica's running batch."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from winnow.cluster.serving import Replica
from winnow.errors import WinnowError
from winnow.records import Failure, Key
from winnow.stages import Request
from winnow_serving.http.metrics import Metrics
from winnow_serving.http.pool import Pool, Seat
from winnow_serving.http.workers import Sample


@dataclass(eq=False)
class Generation:
    """One caller's samples, numbered from 0 through all its requests."""

    left: int
    # Only the latest state of each sample, so that a slow reader costs no memory.
    _news: dict[int, Sample | Failure] = field(default_factory=dict)
    _changed: asyncio.Event = field(default_factory=asyncio.Event)

    def post(self, index: int, news: Sample | Failure) -> None:
        self._news[index] = news
        self.left -= isinstance(news, Failure) or news.finished
        self._changed.set()

    async def updates(self) -> AsyncIterator[dict[int, Sample | Failure]]:
        while self.left or self._news:
            await self._changed.wait()
            self._changed.clear()
            news, self._news = self._news, {}
            yield news

    async def finished(self) -> list[Sample | Failure]:
        latest = {index: one async for news in self.updates() for index, one in news.items()}
        return [latest[index] for index in sorted(latest)]


@dataclass(eq=False)
class _Ticket:
    request: Request
    generation: Generation
    unfinished: set[int]
    abandoned: bool = False
    begun: bool = False  # some of its text has been sent, so it cannot be drawn again
    crashes: int = 0

    @property
    def suspect(self) -> bool:
        """It runs alone, so that a request that kills replicas takes no other with it."""
        return self.crashes >= 2


class Generator(Pool):
    def __init__(self, name: str, seats: Sequence[Seat], metrics: Metrics) -> None:
        super().__init__(name, seats, metrics)
        self._waiting: dict[_Ticket, None] = {}
        self._names = map(str, itertools.count())
        self._loads: dict[Replica, int] = {}

    @contextmanager
    def open(self, requests: Sequence[Request]) -> Iterator[Generation]:
        """Start the requests; leaving the block cancels what is left of them."""
        generation, numbers = Generation(sum(len(r.draws) for r in requests)), itertools.count()
        tickets = []
        for request in requests:
            draws = [replace(draw, index=next(numbers)) for draw in request.draws]
            named = replace(request, problem_id=next(self._names), draws=draws)
            tickets.append(_Ticket(named, generation, {draw.index for draw in draws}))
        self._waiting |= dict.fromkeys(tickets)
        self._arrived.set()
        try:
            yield generation
        finally:
            for ticket in tickets:
                ticket.abandoned = True
                self._waiting.pop(ticket, None)

    async def _work(self, replica: Replica) -> None:
        slots: int = await replica.call("slots")
        running: dict[str, _Ticket] = {}
        try:
            while True:
                requests = self._admit(replica, running, slots)
                if not running:
                    await self._wait_for_work(replica)
                    continue
                unwanted: list[Key] = [
                    (name, i) for name, t in running.items() if t.abandoned for i in t.unfinished
                ]
                for news in await replica.call("step", requests, unwanted):
                    self._deliver(running, news)
        except WinnowError as error:
            self._loads.pop(replica, None)
            for ticket in running.values():
                self._recover(ticket, error)
            raise

    def _admit(self, replica: Replica, running: dict[str, _Ticket], slots: int) -> list[Request]:
        """Take waiting requests while there is room, and no other replica has much less to do."""
        load, requests = sum(len(ticket.unfinished) for ticket in running.values()), []
        others = [other for one, other in self._loads.items() if one is not replica]
        while self._waiting and load < min(slots, min(others, default=slots) + slots // 8 + 1):
            ticket = next(iter(self._waiting))
            if running and (ticket.suspect or next(iter(running.values())).suspect):
                break
            del self._waiting[ticket]
            running[ticket.request.problem_id] = ticket
            requests.append(ticket.request)
            load += len(ticket.unfinished)
        self._loads[replica] = load
        return requests

    def _deliver(self, running: dict[str, _Ticket], news: Sample | Failure) -> None:
        about = news if isinstance(news, Failure) else news.candidate
        ticket = running[about.problem_id]
        ticket.generation.post(about.index, news)
        if isinstance(news, Failure):
            self._metrics.failures.labels(self.name, news.kind).inc()
        elif news.finished:
            self._metrics.generated.labels(self.name).inc(news.candidate.tokens or 0)
        else:
            ticket.begun = True
            return
        ticket.unfinished.remove(about.index)
        if not ticket.unfinished:
            del running[about.problem_id]

    def _recover(self, ticket: _Ticket, error: WinnowError) -> None:
        if ticket.abandoned:
            return
        if not ticket.begun and not ticket.suspect:
            draws = [draw for draw in ticket.request.draws if draw.index in ticket.unfinished]
            ticket.request = replace(ticket.request, draws=draws)
            ticket.crashes += 1
            self._waiting = {ticket: None} | self._waiting
            self._arrived.set()
            return
        for index in ticket.unfinished:
            self._metrics.failures.labels(self.name, "crashed").inc()
            ticket.generation.post(index, Failure("crashed", f"the {self.name} failed: {error}"))

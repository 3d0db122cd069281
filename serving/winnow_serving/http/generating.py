"""Generation across requests: all of them share each worker's running batch."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from winnow.records import Failure
from winnow.runtime.tasks import Task
from winnow.stages import Draw, Request
from winnow_serving.http.bridge import ServedPool
from winnow_serving.http.workers import Output

_names = map(str, itertools.count())  # for requests, by which a sampler tells their draws apart


@dataclass(eq=False)
class Generation:
    """One caller's samples, numbered from 0 through all its requests."""

    left: int
    # Only the latest state of each sample, so that a slow reader costs no memory.
    _news: dict[int, Output | Failure] = field(default_factory=dict)
    _changed: asyncio.Event = field(default_factory=asyncio.Event)

    def post(self, index: int, news: Output | Failure) -> None:
        self._news[index] = news
        self.left -= isinstance(news, Failure) or news.finished
        self._changed.set()

    async def updates(self) -> AsyncIterator[dict[int, Output | Failure]]:
        while self.left or self._news:
            await self._changed.wait()
            self._changed.clear()
            news, self._news = self._news, {}
            yield news

    async def finished(self) -> list[Output | Failure]:
        latest = {index: one async for news in self.updates() for index, one in news.items()}
        return [latest[index] for index in sorted(latest)]


@dataclass(slots=True, eq=False)
class _Drawing(Task):
    request: Request
    draw: Draw
    generation: Generation


class Generator(ServedPool[_Drawing, Request, Output]):
    @contextmanager
    def open(self, requests: Sequence[Request]) -> Iterator[Generation]:
        """Start the requests; leaving the block cancels what is left of them."""
        generation, numbers = Generation(sum(len(r.draws) for r in requests)), itertools.count()
        tasks = [
            _Drawing(name, 0, request, replace(draw, index=next(numbers)), generation)
            for request, name in zip(requests, _names, strict=False)
            for draw in request.draws
        ]
        self.put(tasks)
        try:
            yield generation
        finally:
            if generation.left:
                self.cancel(tasks)

    def pack(self, tasks: list[_Drawing]) -> Request:
        first = tasks[0]
        return replace(first.request, problem_id=str(first.group), draws=[t.draw for t in tasks])

    def deliver(self, results: Sequence[tuple[_Drawing, Output | Failure]]) -> None:
        for task, news in results:
            task.generation.post(task.draw.index, news)
            if isinstance(news, Output) and news.finished:
                self._metrics.generated.labels(self.name).inc(news.candidate.tokens or 0)

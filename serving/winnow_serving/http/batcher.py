"""Batching across requests. Whatever arrives while a replica works makes its next batch, so a
lone request never waits, and separate calls about one problem share its prefix."""

import asyncio
from collections import deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from winnow.cluster.serving import Replica
from winnow.errors import EngineDied, WinnowError
from winnow.records import Failure, Group, Problem
from winnow_serving.http.metrics import Metrics
from winnow_serving.http.pool import Pool, Seat

T = TypeVar("T")
Pair = tuple[Problem, str]  # a problem and one response to it

_ITEM_CHARS = 64  # what even an empty response costs


@dataclass(eq=False, slots=True)
class _Item(Generic[T]):
    key: Hashable  # equal for equal problems
    problem: Problem
    response: str
    result: asyncio.Future[T | Failure]
    crashed_alone: bool = False


class Batcher(Pool, Generic[T]):
    """Calls the workers' `method` with groups, about `batch_chars` characters at a time."""

    def __init__(
        self, name: str, seats: Sequence[Seat], metrics: Metrics, method: str, batch_chars: int
    ) -> None:
        super().__init__(name, seats, metrics)
        self._method, self._batch_chars = method, batch_chars
        # Problems in order of arrival, each with an ordered set of items.
        self._waiting: dict[Hashable, dict[_Item[T], None]] = {}
        self._suspects: deque[list[_Item[T]]] = deque()  # halves of batches that failed

    async def ask(self, pairs: Sequence[Pair]) -> list[T | Failure]:
        """One result a pair. If the caller is cancelled, what has not started never does."""
        future = asyncio.get_running_loop().create_future
        items: list[_Item[T]] = [
            _Item((p.text, p.reference, p.history), p, response, future()) for p, response in pairs
        ]
        for item in items:
            self._waiting.setdefault(item.key, {})[item] = None
        self._arrived.set()
        try:
            return [await item.result for item in items]
        finally:
            for item in items:
                item.result.cancel()
                self._withdraw(item)

    def _withdraw(self, item: _Item[T]) -> None:
        if (siblings := self._waiting.get(item.key)) is not None:
            siblings.pop(item, None)
            if not siblings:
                del self._waiting[item.key]

    def _next_batch(self) -> list[_Item[T]]:
        while self._suspects:
            if wanted := [item for item in self._suspects.popleft() if not item.result.done()]:
                return wanted
        batch, chars = [], 0
        while self._waiting and chars < self._batch_chars:
            key = next(iter(self._waiting))
            siblings = self._waiting.pop(key)
            chars += len(next(iter(siblings)).problem.text)
            for item in list(siblings):
                batch.append(item)
                del siblings[item]
                chars += len(item.response) + _ITEM_CHARS
                if siblings and chars >= 2 * self._batch_chars:
                    self._waiting[key] = siblings  # to the back, so that others get a turn
                    break
        return batch

    async def _work(self, replica: Replica) -> None:
        while True:
            if not (batch := self._next_batch()):
                await self._wait_for_work(replica)
                continue
            self._metrics.batch_size.labels(self.name).observe(len(batch))
            try:
                await self._run(replica, batch)
            except WinnowError as error:
                self._isolate(batch, error)
                # After a CUDA error, the process can never use its card again.
                if isinstance(error, EngineDied) or "CUDA" in str(error):
                    raise

    async def _run(self, replica: Replica, batch: list[_Item[T]]) -> None:
        problems: dict[Hashable, list[_Item[T]]] = {}
        for item in batch:
            problems.setdefault(item.key, []).append(item)
        groups = [Group(its[0].problem, [i.response for i in its]) for its in problems.values()]
        results = await replica.call(self._method, groups)
        for items, outcomes in zip(problems.values(), results, strict=True):
            for item, outcome in zip(items, outcomes, strict=True):
                self._settle(item, outcome)

    def _isolate(self, batch: list[_Item[T]], error: WinnowError) -> None:
        """Try a failed batch again in halves. Only an item that fails alone, twice, is to blame."""
        if len(batch) > 1:
            self._suspects += (batch[: len(batch) // 2], batch[len(batch) // 2 :])
        elif not batch[0].crashed_alone:
            batch[0].crashed_alone = True
            self._suspects.append(batch)
        else:
            self._settle(batch[0], Failure("crashed", f"the {self.name} fails on this: {error}"))
        self._arrived.set()

    def _settle(self, item: _Item[T], outcome: T | Failure) -> None:
        if isinstance(outcome, Failure):
            self._metrics.failures.labels(self.name, outcome.kind).inc()
        if not item.result.done():
            item.result.set_result(outcome)

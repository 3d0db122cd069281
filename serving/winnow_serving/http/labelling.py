"""Checks and scores across requests. Whatever arrives while a worker is busy makes its next batch,
so a lone request never waits, and separate calls about one problem share its prefix."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from winnow.records import Failure, Group, Problem
from winnow.runtime.tasks import Task
from winnow.runtime.worker import Out
from winnow_serving.http.bridge import ServedPool

Pair = tuple[Problem, str]  # a problem and one response to it

_RESPONSE_BYTES = 600  # what even an empty response costs, with its share of the prompt


@dataclass(slots=True, eq=False)
class _Response(Task):
    problem: Problem
    text: str
    cut_off: bool
    result: asyncio.Future[Any]


class Labeller(ServedPool[_Response, Group, Out]):
    async def ask(self, pairs: Sequence[Pair], cut_off: Sequence[bool] = ()) -> list[Out | Failure]:
        """One result a pair. If the caller is cancelled, what has not started never does."""
        future, flags = asyncio.get_running_loop().create_future, cut_off or [False] * len(pairs)
        tasks = [
            _Response(
                (p.text, p.reference, p.history),
                _RESPONSE_BYTES + len(text),
                p,
                text,
                cut,
                future(),
            )
            for (p, text), cut in zip(pairs, flags, strict=True)
        ]
        self.put(tasks)
        try:
            return [await task.result for task in tasks]
        except asyncio.CancelledError:
            self.cancel(tasks)
            raise

    def pack(self, tasks: list[_Response]) -> Group:
        return Group(tasks[0].problem, [t.text for t in tasks], [t.cut_off for t in tasks])

    def deliver(self, results: Sequence[tuple[_Response, Out | Failure]]) -> None:
        for task, result in results:
            if not task.result.done():
                task.result.set_result(result)

    def worker_returned(self, tasks: int, seconds: float) -> None:
        self._metrics.batch_size.labels(self.name).observe(tasks)

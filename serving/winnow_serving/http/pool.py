"""Replicas that take work from one queue, and are replaced when they die."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from winnow.cluster.serving import Replica
from winnow.errors import WinnowError
from winnow_serving.http.metrics import Metrics

log = logging.getLogger("winnow.serve")

_PING_SECONDS = 2
_RESTARTS = 3


@dataclass(frozen=True)
class Seat:
    replica: Replica
    loading: asyncio.Lock  # shared by a card's replicas: each measures the memory that is free


class Pool(ABC):
    def __init__(self, name: str, seats: Sequence[Seat], metrics: Metrics) -> None:
        self.name, self._seats, self._metrics = name, seats, metrics
        self.live = 0
        self._arrived = asyncio.Event()
        metrics.replicas.labels(name).set_function(lambda: self.live)

    def start(self, tasks: asyncio.TaskGroup, on_ready: Callable[[], None]) -> None:
        for seat in self._seats:
            tasks.create_task(self._keep(seat, on_ready))

    def stop(self) -> None:
        for seat in self._seats:
            seat.replica.stop()

    @abstractmethod
    async def _work(self, replica: Replica) -> None:
        """Feed the replica for ever. If it fails, put its work back and raise."""

    async def _wait_for_work(self, replica: Replica) -> None:
        """Return when there may be some. An idle replica's death is noticed here."""
        self._arrived.clear()
        try:
            async with asyncio.timeout(_PING_SECONDS):
                await self._arrived.wait()
        except TimeoutError:
            await replica.ping()

    async def _keep(self, seat: Seat, on_ready: Callable[[], None]) -> None:
        await self._load(seat, tries=1)
        while True:
            self.live += 1
            on_ready()
            try:
                await self._work(seat.replica)
            except WinnowError as error:
                log.warning("replacing a %s replica: %s", self.name, error)
            self.live -= 1
            self._metrics.restarts.labels(self.name).inc()
            await self._load(seat, tries=_RESTARTS)

    async def _load(self, seat: Seat, tries: int) -> None:
        for attempt in range(1, tries + 1):
            try:
                async with seat.loading:
                    await seat.replica.start()
                return
            except WinnowError as error:
                if attempt == tries:
                    raise type(error)(f"the {self.name} did not start: {error}") from None
                await asyncio.sleep(5 * attempt)  # a card frees the dead one's memory slowly

"""Between the event loop, which answers requests, and the thread that supervises the workers."""

import asyncio
import threading
from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import closing

from winnow.records import Failure
from winnow.runtime.pool import CANCELLED, Client, WorkerPool
from winnow.runtime.supervisor import Supervisor
from winnow.runtime.tasks import T
from winnow.runtime.worker import Backend, In, Out
from winnow_serving.http.metrics import Metrics

_STEP_SECONDS = 1.0  # work that arrives ends a step at once


class Bridge:
    """Ray's calls can block, so they stay off the event loop."""

    supervisor: Supervisor
    loop: asyncio.AbstractEventLoop

    async def run(self, supervisor: Supervisor, after_step: Callable[[], None]) -> None:
        """Until cancelled, or until a pool's workers cannot start."""
        self.supervisor, self.loop = supervisor, asyncio.get_running_loop()
        stopped = threading.Event()

        def supervise() -> None:
            with closing(supervisor):
                while not stopped.is_set():
                    supervisor.step(_STEP_SECONDS)
                    after_step()

        thread = self.loop.run_in_executor(None, supervise)
        try:
            await asyncio.shield(thread)
        finally:
            supervisor.post(stopped.set)
            await asyncio.wait([thread])


class ServedPool(Client[T, In, Out]):
    """A pool for the routes. `put`, `cancel` and `deliver` run on the event loop."""

    def __init__(
        self, name: str, backends: Sequence[Backend[In, Out]], bridge: Bridge, metrics: Metrics
    ) -> None:
        self.name, self._bridge, self._metrics = name, bridge, metrics
        self.pool = pool = WorkerPool(name, backends, self)
        pool.expected = True
        metrics.replicas.labels(name).set_function(lambda: pool.ready)

    def put(self, tasks: Sequence[T]) -> None:
        self._bridge.supervisor.post(lambda: self.pool.put(tasks))

    def cancel(self, tasks: Sequence[T]) -> None:
        if tasks:
            self._bridge.supervisor.post(lambda: self.pool.cancel(tasks))

    @abstractmethod
    def deliver(self, results: Sequence[tuple[T, Out | Failure]]) -> None: ...

    def finished(self, results: list[tuple[T, Out | Failure]]) -> None:
        for _, result in results:
            if isinstance(result, Failure) and result is not CANCELLED:
                self._metrics.failures.labels(self.name, result.kind).inc()
        self._bridge.loop.call_soon_threadsafe(self.deliver, results)

    def streamed(self, results: list[tuple[T, Out]]) -> None:
        self._bridge.loop.call_soon_threadsafe(self.deliver, results)

    def worker_lost(self) -> None:
        self._metrics.restarts.labels(self.name).inc()

"""A stage's queue and its workers: who holds what, and what becomes of it when a worker fails."""

import math
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any, Generic

from winnow.records import Failure
from winnow.runtime.blame import FaultLog
from winnow.runtime.placement import Needs
from winnow.runtime.tasks import CALLS_IN_FLIGHT, Load, T, TaskQueue, by_group, size_of
from winnow.runtime.worker import Backend, Call, In, Out, Results, WorkerInfo

CANCELLED = Failure("cancelled", "it was cancelled before a worker finished it")

_STRIKES = 3  # the last of them alone
_UNSPLIT_BYTES = 128 << 10  # cutting a smaller group would only compute its prefix twice
_REMEMBERED_GROUPS = 1 << 16


class Client(ABC, Generic[T, In, Out]):
    """Whoever puts tasks into a pool. The last five methods are for those who want to know."""

    @abstractmethod
    def pack(self, tasks: list[T]) -> In:
        """What a worker is sent for these tasks, which are of one group."""

    @abstractmethod
    def finished(self, results: list[tuple[T, Out | Failure]]) -> None: ...

    def streamed(self, results: list[tuple[T, Out]]) -> None:
        return

    def unfinished(self, results: list[tuple[T, Any]]) -> None:
        """How far these tasks have got. If their worker goes, `pack` may go on from there."""
        return

    def worker_started(self, info: WorkerInfo) -> None:
        return

    def worker_returned(self, tasks: int, seconds: float) -> None:
        return

    def worker_lost(self) -> None:
        return


class WorkerPool(Generic[T, In, Out]):
    """Each task put comes back to the client exactly once, with a result or a failure.

    A failed worker's tasks are done again. Those that were there for two faults are suspects: they
    run apart, halved at each further fault, until the one that kills is alone and fails.
    """

    def __init__(
        self,
        name: str,
        backends: Sequence[Backend[In, Out]],
        client: Client[T, In, Out],
        *,
        work: int | None = None,
        whole_groups: bool = False,
    ) -> None:
        """`backends` are in order of preference. `work` is the most tasks that a job will put, and
        None for a server, which no task may stop. With `whole_groups`, no group is cut."""
        self.name, self._backends, self._client = name, deque(backends), client
        self._work, self._whole_groups = work, whole_groups
        self.pending = self.pending_bytes = 0  # of the tasks put and not yet returned
        self.tokens = self.full_reads = 0  # of all its samplers, past ones too: see `SamplerInfo`
        self.expected = False  # tasks are sure to come, so its workers may as well start
        self.left: int | None = None  # the most tasks that a job still has for it, with the pending
        self.planned = 1  # workers, once all have started
        self.broken: str | None = None  # why the present backend must go, if it must
        self._loads: list[Load[T, In]] = []
        self._queue = TaskQueue[T]()
        self._suspects: deque[list[T]] = deque()
        self._accused: list[tuple[T, str]] = []  # each died alone, perhaps by the backend's fault
        self._failed: list[tuple[T, Out | Failure]] = []  # to return at the next dispatch
        self._faults = FaultLog()
        self._share = math.inf
        self._last_load = OrderedDict[Hashable, Load[T, In]]()  # it has the group's prefix cached

    @property
    def backend(self) -> Backend[In, Out]:
        return self._backends[0]

    @property
    def has_fallback(self) -> bool:
        return len(self._backends) > 1

    @property
    def needs(self) -> Needs:
        return replace(self.backend.needs, work=self._work)

    @property
    def serves(self) -> bool:
        return self._work is None

    @property
    def ready(self) -> int:
        return len(self._loads)

    @property
    def workers_wanted(self) -> int | None:
        """That the work which is left can use. None if that is unknown."""
        if self.left is None:
            return None
        return -(-max(self.left, self.pending) // self.backend.needs.tasks_per_worker)

    @property
    def loads(self) -> list[Load[T, In]]:
        """Of the workers that take new tasks."""
        return [load for load in self._loads if not load.leaving]

    @property
    def slots(self) -> int | None:
        """Of its smallest worker, once there is one that has slots."""
        return min((load.slots for load in self._loads if load.slots), default=None)

    @property
    def tokens_in_flight(self) -> int:
        return sum(load.tokens_in_flight for load in self._loads if load.tasks)

    @property
    def has_cheap_room(self) -> bool:
        """Whether one more task would hardly slow the others."""
        limits = (math.inf if one.cheap_slots is None else one.cheap_slots for one in self._loads)
        return self.pending < sum(limits)

    def put(self, tasks: Sequence[T]) -> None:
        self.pending += len(tasks)
        self.pending_bytes += size_of(tasks)
        self._queue.put(tasks)

    def put_back(self, task: T) -> None:
        """For a task that has left state with its last worker: that one gets it, room or no room.

        If there is no such worker any more, it waits in the queue like any other.
        """
        if task.last_held is None or task.last_held not in self.loads:
            self.put([task])
        else:
            self.pending += 1
            self.pending_bytes += task.size
            self._give(task.last_held, [task])

    def cancel(self, tasks: Iterable[T]) -> None:
        """Those that no worker has yet come back as `CANCELLED`, and the others as it sees fit."""
        waiting = set()
        for task in tasks:
            task.cancelled = True
            if task.held:
                task.held[0].cancel(task.held[1])
            else:
                waiting.add(task.group)
        for group in waiting:
            self._failed += [(task, CANCELLED) for task in self._queue.remove_cancelled(group)]

    def room(self, still_to_come: int) -> int:
        """How many more tasks to put, to keep workers with slots fed. None takes more than its
        share of what is left, so that the first to start does not take a small job whole."""
        self._share = (still_to_come + self.pending) / max(1, self.planned)
        rooms = [max(0, load.room(self._share)) for load in self.loads if not load.alone]
        return (sum(rooms) if rooms else 1) - self._queue.count

    # The rest is for the supervisor.

    def dispatch(self) -> bool:
        """Feed the workers. True if some tasks went back to the client instead."""
        for load in self.loads:
            load.alone &= bool(load.tasks)
            while self._suspects and not load.tasks:
                load.alone = self._give(load, self._uncancelled(self._suspects.popleft()))
        free = [load for load in self.loads if not load.alone]
        if self._suspects and len(free) >= max(1, self.planned):
            free.pop()  # no fresh worker is coming for them, so this one runs dry
        if self.slots:
            self._fill_slots(free)
        else:
            for load in sorted(free, key=lambda load: len(load.calls)):
                self._fill_batch(load)
        for load in self._loads:
            load.flush()
        if self._accused and self.pending == len(self._accused) + len(self._failed):
            self._decide_unaided()
        failed, self._failed = self._failed, []
        self._return(failed)
        return bool(failed)

    def join(self, info: WorkerInfo, send: Callable[[Call[In]], None]) -> Load[T, In]:
        self._loads.append(load := Load[T, In](info.slots, send))
        load.cheap_slots = info.cheap_slots
        self._client.worker_started(info)
        return load

    def returned(self, load: Load[T, In], results: Results[Out]) -> None:
        load.returned(results.seconds)
        load.tokens_in_flight = results.tokens_in_flight
        self.tokens += results.tokens_and_reads[0] - load.tokens_and_reads[0]
        self.full_reads += results.tokens_and_reads[1] - load.tokens_and_reads[1]
        load.tokens_and_reads = results.tokens_and_reads
        if results.info:
            load.slots, load.cheap_slots = results.info.slots, results.info.cheap_slots
        self._client.worker_returned(len(results.finished), results.seconds)
        if growing := [(load.tasks[ticket], result) for ticket, result in results.partial]:
            for task, _ in growing:
                task.streamed = True
            self._client.streamed(growing)
        if results.unfinished:
            self._client.unfinished([(load.tasks[t], so_far) for t, so_far in results.unfinished])
        if results.finished:
            self._convict()  # the backend works, so the fault was theirs
            self._faults.succeeded()
            self._return([(load.release(ticket), result) for ticket, result in results.finished])

    def call_failed(self, load: Load[T, In], why: str) -> None:
        blamed = load.release_begun()
        self._faults.add(task.group for task in blamed)
        faults, workers = self._faults, self.planned
        if (self.has_fallback and faults.unreliable(workers)) or (
            not self.serves and faults.hopeless(workers)
        ):
            self.broken = f"{self.name} workers keep dying: {why}"
        blamed = self._redoable(blamed, why)
        for task in blamed:
            task.strikes += 1
        self._queue.put([task for task in blamed if task.strikes == 1], first=True)
        suspects = [task for task in blamed if task.strikes > 1]
        if load.alone and len(suspects) == 1 and suspects[0].strikes >= _STRIKES:
            self._accused.append((suspects[0], why))
            if not self.has_fallback or suspects[0].strikes > faults.in_a_row:
                self._convict()
        else:
            middle = len(suspects) // 2
            self._suspects.extend(half for half in (suspects[:middle], suspects[middle:]) if half)

    def leave(self, load: Load[T, In], why: str | None) -> None:
        """A worker is gone. `why` is None if it was stopped through no fault of its own."""
        if why is not None:
            self.call_failed(load, why)
            self._client.worker_lost()
        self._loads.remove(load)
        spared = [load.release(ticket) for ticket in list(load.tasks)]
        self._queue.put(self._redoable(spared, why or "it was replaced"), first=True)

    def fall_back(self) -> None:
        """Go on with the next backend, which starts with no task under suspicion."""
        self._backends.popleft()
        doubted = [task for half in self._suspects for task in half]
        doubted += [task for task, _ in self._accused]
        self._queue.put(self._uncancelled(doubted), first=True)
        for task in self._queue:
            task.strikes = 0
        self._suspects.clear()
        self._accused, self._faults, self.broken = [], FaultLog(), None

    def _fill_slots(self, free: list[Load[T, In]]) -> None:
        while self._queue.count and free:
            group = self._queue.peek()
            load = self._last_load.pop(group[0].group, None)
            if load is None or load not in free or load.room(self._share) <= 0:
                load = max(free, key=lambda load: load.room(self._share))
            self._last_load[group[0].group] = load
            if len(self._last_load) > _REMEMBERED_GROUPS:
                self._last_load.popitem(last=False)
            if load.room(self._share) <= 0:
                return
            self._give(
                load, self._queue.take(len(group) if self._whole_groups else load.slots or 1)
            )

    def _fill_batch(self, load: Load[T, In]) -> None:
        """An idle worker takes what there is. A busy one takes only a full batch, since the rest
        may as well wait and grow."""
        if len(load.calls) >= CALLS_IN_FLIGHT or (
            load.calls and self._queue.size < load.batch_bytes
        ):
            return
        size, most = 0, max(2 * load.batch_bytes, _UNSPLIT_BYTES)
        while self._queue.count and size < load.batch_bytes:
            group = self._queue.peek()
            count = len(group)
            if not self._whole_groups and size + size_of(group) > most:
                count = bisect_right(list(accumulate(task.size for task in group)), most - size)
            tasks = self._queue.take(max(1, count))
            self._give(load, tasks)
            size += size_of(tasks)

    def _give(self, load: Load[T, In], tasks: list[T]) -> bool:
        for group in by_group(tasks).values():
            load.add(group, self._client.pack(group))
        return bool(tasks)

    def _uncancelled(self, tasks: list[T]) -> list[T]:
        self._failed += [(task, CANCELLED) for task in tasks if task.cancelled]
        return [task for task in tasks if not task.cancelled]

    def _redoable(self, tasks: list[T], why: str) -> list[T]:
        """A stream that has begun cannot be drawn again."""
        tasks = self._uncancelled(tasks)
        broken_off = Failure("crashed", f"its {self.name} worker was lost: {why}")
        self._failed += [(task, broken_off) for task in tasks if task.streamed]
        return [task for task in tasks if not task.streamed]

    def _decide_unaided(self) -> None:
        """No other task is left to show whether the backend works. A job tries the next one. A
        server does so only if this one never worked, or any client could make it slower."""
        if self.serves and self._faults.has_worked:
            self._convict()
        else:
            self.broken = f"{self.name} workers keep dying: {self._accused[-1][1]}"

    def _convict(self) -> None:
        if not self.broken:
            for task, why in self._accused:
                message = (
                    f"its worker failed each of {task.strikes} times; the last cause was: {why}"
                )
                self._failed.append((task, Failure("crashed", message)))
                self._faults.convict(task.group)
            self._accused = []

    def _return(self, results: list[tuple[T, Out | Failure]]) -> None:
        if results:
            self.pending -= len(results)
            for task, _ in results:
                self.pending_bytes -= task.size
                task.strikes, task.cancelled = 0, False  # it may go on to another pool
            self._client.finished(results)

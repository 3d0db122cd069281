"""Tasks, the queue in which they wait, and what each worker holds of them."""

import math
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from winnow.runtime.worker import Call, In

CALLS_IN_FLIGHT = 2  # so that a worker's next call is there when one ends
# Tasks beyond a worker's slots wait in its engine, which so refills itself between two calls.
_OVERFILL = 1.5
_BATCH_SECONDS = 2.0
_FIRST_BATCH, _LARGEST_BATCH = 32 << 10, 4 << 20  # bytes


@dataclass(slots=True, eq=False)
class Task:
    """One unit of work, which gets one result. Clients subclass it, and set the first two."""

    group: Hashable  # tasks that share a prefix, and so should stay together
    size: int  # about its bytes, which also stand for its cost
    held: "tuple[Load[Any, Any], int] | None" = field(default=None, init=False)  # with its ticket
    last_held: "Load[Any, Any] | None" = field(default=None, init=False)
    strikes: int = field(default=0, init=False)  # workers that failed while they worked on it
    streamed: bool = field(default=False, init=False)  # part of its result is out
    cancelled: bool = field(default=False, init=False)


T = TypeVar("T", bound=Task)


def by_group(tasks: Iterable[T]) -> dict[Hashable, list[T]]:
    groups: dict[Hashable, list[T]] = {}
    for task in tasks:
        groups.setdefault(task.group, []).append(task)
    return groups


def size_of(tasks: Iterable[Task]) -> int:
    return sum([task.size for task in tasks])


class TaskQueue(Generic[T]):
    """Groups in order of arrival. A task joins those of its group that are still waiting."""

    def __init__(self) -> None:
        self._groups = OrderedDict[Hashable, list[T]]()
        self.count = self.size = 0

    def __iter__(self) -> Iterator[T]:
        return (task for group in self._groups.values() for task in group)

    def put(self, tasks: Sequence[T], *, first: bool = False) -> None:
        groups = by_group(tasks)
        for name, group in groups.items():
            self._groups.setdefault(name, []).extend(group)
        for name in reversed(groups) if first else ():
            self._groups.move_to_end(name, last=False)
        self.count += len(tasks)
        self.size += size_of(tasks)

    def peek(self) -> list[T]:
        return next(iter(self._groups.values()))

    def take(self, count: int) -> list[T]:
        """Up to so many of the first group. Its rest goes to the back, so others get a turn."""
        name, group = self._groups.popitem(last=False)
        if len(group) > count:
            group, self._groups[name] = group[:count], group[count:]
        self.count -= len(group)
        self.size -= size_of(group)
        return group

    def remove_cancelled(self, name: Hashable) -> list[T]:
        group = self._groups.get(name, [])
        if removed := [task for task in group if task.cancelled]:
            group[:] = [task for task in group if not task.cancelled]
            if not group:
                del self._groups[name]
            self.count -= len(removed)
            self.size -= size_of(removed)
        return removed


class Load(Generic[T, In]):
    """The tasks that one worker holds, and the calls that carry them."""

    def __init__(self, slots: int | None, send: Callable[[Call[In]], None]) -> None:
        self.slots, self._send = slots, send
        self.cheap_slots: int | None = None
        self.tokens_in_flight = 0
        self.tokens_and_reads = (0, 0)
        self.tasks: dict[int, T] = {}  # by ticket
        self.alone = False  # it holds suspects, and gets nothing else
        self.leaving = False  # it is about to be stopped, and gets nothing more
        self.batch_bytes = _FIRST_BATCH  # what it does in a couple of seconds, if it has no slots
        self.calls: deque[tuple[int, int]] = deque()  # for each, the tickets so far and its bytes
        self._next_call: Call[In] = Call()
        self._next_bytes = self._tickets = 0
        self._old_tickets = self._calls_until_saved = 0

    @property
    def saving(self) -> bool:
        return self._calls_until_saved > 0 and bool(self.tasks)

    def save(self, *, only_old: bool = False) -> None:
        """Ask how far its tasks have got. The old ones are those that it had when last asked."""
        end = self._old_tickets if only_old else self._tickets
        self._next_call.save += [ticket for ticket in self.tasks if ticket < end]
        self._old_tickets, self._calls_until_saved = self._tickets, len(self.calls) + 1

    def room(self, share: float) -> int:
        """For a worker with slots: how many more it should get, if its share is so many."""
        return math.ceil(min(_OVERFILL * (self.slots or 0), max(1, share))) - len(self.tasks)

    def add(self, tasks: list[T], parcel: In) -> None:
        self._next_call.parcels.append((self._tickets, parcel))
        self._next_bytes += size_of(tasks)
        for ticket, task in enumerate(tasks, self._tickets):
            self.tasks[ticket], task.held = task, (self, ticket)
        self._tickets += len(tasks)

    def cancel(self, ticket: int) -> None:
        if self.slots is not None:
            self._next_call.cancelled.append(ticket)

    def flush(self) -> None:
        """Send what was added. A worker with slots is called for as long as it holds tasks."""
        while len(self.calls) < CALLS_IN_FLIGHT and (
            self._next_call.parcels if self.slots is None else self.tasks
        ):
            self._send(self._next_call)
            self.calls.append((self._tickets, self._next_bytes))
            self._next_call, self._next_bytes = Call(), 0

    def returned(self, seconds: float) -> None:
        """The oldest call is back. A small, quick batch says nothing of a large one."""
        self._calls_until_saved -= 1
        fitting = self.calls.popleft()[1] * _BATCH_SECONDS / max(seconds, 1e-3)
        if seconds < _BATCH_SECONDS:
            fitting = max(fitting, self.batch_bytes)
        self.batch_bytes = max(1, int(min(fitting, 4 * self.batch_bytes, _LARGEST_BATCH)))

    def release(self, ticket: int) -> T:
        task = self.tasks.pop(ticket)
        task.held, task.last_held = None, self
        return task

    def release_begun(self) -> list[T]:
        """The oldest call has failed. These are the tasks that the worker had begun by then."""
        end = self.calls.popleft()[0] if self.calls else 0
        return [self.release(ticket) for ticket in list(self.tasks) if ticket < end]

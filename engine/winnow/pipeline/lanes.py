"""A stage's queue and its workers: who holds what, and what becomes of it when a worker dies."""

import logging
import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

from winnow.errors import WinnowError
from winnow.pipeline.fleet import Fleet, Lost, Returned, Started
from winnow.pipeline.progress import Item, Progress
from winnow.pipeline.station import Stage
from winnow.records import Failure, Group, Key
from winnow.stages import Request

log = logging.getLogger(__name__)

Results = list[tuple[Item, Any]]

_CALLS = 2  # in flight on a worker, so that its next one is there when one ends
_STRIKES = 3
_MOST_DEATHS = 24  # in a row: enough to halve any batch down to the one item that kills
_BATCH_SECONDS = 2.0
_LARGEST_BATCH = 2048


def by_owner(items: Iterable[Item]) -> dict[Progress, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[item.owner].append(item)
    return groups


@dataclass(eq=False)
class _Seat:
    worker: int
    capacity: int
    items: dict[Key, Item] = field(default_factory=dict)  # a sampler's
    unsent: list[Item] = field(default_factory=list)
    cancels: list[Key] = field(default_factory=list)
    calls: deque[list[Item]] = field(default_factory=deque)  # a labeller's items are in these
    alone: bool = False  # it holds suspects, and gets nothing else


class Lane:
    """The work of a dead worker is done again. Items that were there for two deaths are suspects:
    they run apart, halved at each further death, until the one that kills is alone and fails."""

    def __init__(self, stage: Stage, fleet: Fleet) -> None:
        self.stage, self._fleet = stage, fleet
        self.pending = 0  # items put and not yet returned
        self._queue: deque[list[Item]] = deque()  # each list is of one problem
        self._suspects: deque[list[Item]] = deque()
        self._seats: dict[int, _Seat] = {}
        self._deaths = 0

    def put(self, items: list[Item]) -> None:
        self.pending += len(items)
        self._queue.append(items)

    def handle(self, event: Started | Returned | Lost) -> Results:
        results: Results = []
        if isinstance(event, Started):
            self._seats[event.worker] = _Seat(event.worker, self._capacity(event))
        elif isinstance(event, Returned):
            results = self._returned(self._seats[event.worker], event)
            self._deaths = 0 if results else self._deaths
        elif seat := self._seats.pop(event.worker, None):
            results = self._lost(seat, event.why)
        self.pending -= len(results)
        return results

    def _lost(self, seat: _Seat, why: str | None) -> Results:
        spared, blamed = self._held(seat)
        if why is None:
            spared, blamed = [*blamed, *spared], []
        else:
            log.warning("a %s worker was lost (%s); its work will be redone", self.stage, why)
            self._deaths += 1
            if self._deaths >= _MOST_DEATHS:
                raise WinnowError(f"{self.stage} workers keep dying with no result: {why}")
        for item in blamed:
            item.strikes += 1
        suspects = [item for item in blamed if item.strikes > 1]
        again = [*(item for item in blamed if item.strikes == 1), *spared]
        self._queue.extendleft(reversed(by_owner(again).values()))
        if seat.alone and len(suspects) == 1 and suspects[0].strikes >= _STRIKES:
            item = suspects[0]
            message = f"its worker died each of {item.strikes} times, the last from: {why}"
            return [(item, Failure("crashed", message, item.owner.problem.id, item.index))]
        middle = len(suspects) // 2
        self._suspects.extend(half for half in (suspects[:middle], suspects[middle:]) if half)
        return []

    def dispatch(self) -> None:
        raise NotImplementedError

    def _capacity(self, started: Started) -> int:
        raise NotImplementedError

    def _returned(self, seat: _Seat, event: Returned) -> Results:
        raise NotImplementedError

    def _held(self, seat: _Seat) -> tuple[list[Item], list[Item]]:
        """The items that it had not begun, and those that it was working on."""
        raise NotImplementedError


class SampleLane(Lane):
    def __init__(self, fleet: Fleet, request: Callable[[Progress, list[int]], Request]) -> None:
        super().__init__("sample", fleet)
        self._request = request
        self._share = math.inf

    def room(self, still_to_come: int) -> int:
        """How many more draws to queue. No worker takes more than its share of what is left, so
        that the first to start does not take a small job whole."""
        self._share = (still_to_come + self.pending) / max(1, self._fleet.size("sample"))
        seats = [seat for seat in self._seats.values() if not seat.alone]
        queued = sum(map(len, self._queue))
        return sum(max(0, self._room(seat)) for seat in seats) - queued if seats else 1 - queued

    @property
    def slots(self) -> int | None:
        """The capacity of the smallest worker."""
        return min((seat.capacity for seat in self._seats.values()), default=None)

    def cancel(self, progress: Progress) -> None:
        """Stop the draws that the problem has at any sampler."""
        for seat in self._seats.values():
            keys = ((progress.problem.id, index) for index in progress.drawing)
            seat.cancels += [key for key in keys if key in seat.items]

    def dispatch(self) -> None:
        for seat in self._seats.values():
            if not seat.items:
                seat.alone = bool(self._suspects)
                if seat.alone:
                    self._give(seat, self._suspects.popleft())
        seats = {worker: seat for worker, seat in self._seats.items() if not seat.alone}
        while self._queue and seats:
            replica = self._queue[0][0].owner.replica
            usual = None if replica is None else seats.get(replica)
            seat = usual if usual and self._room(usual) > 0 else max(seats.values(), key=self._room)
            if self._room(seat) <= 0:
                break
            self._give(seat, self._queue.popleft())
        for seat in self._seats.values():
            while seat.items and len(seat.calls) < _CALLS:
                self._send(seat)

    def _room(self, seat: _Seat) -> int:
        return math.ceil(min(seat.capacity, max(1, self._share))) - len(seat.items)

    def _give(self, seat: _Seat, items: list[Item]) -> None:
        for owner, group in by_owner(items).items():
            owner.replica = seat.worker
            keys = [(owner.problem.id, item.index) for item in group]
            seat.items.update(zip(keys, group, strict=True))
            if owner.stopped:
                seat.cancels += keys
        seat.unsent += items

    def _send(self, seat: _Seat) -> None:
        groups = by_owner(seat.unsent).items()
        requests = [self._request(owner, [i.index for i in group]) for owner, group in groups]
        self._fleet.call(seat.worker, requests, seat.cancels)
        seat.calls.append([])
        seat.unsent, seat.cancels = [], []

    def _capacity(self, started: Started) -> int:
        # Those beyond the slots wait in the engine, which so refills itself between two calls.
        return math.ceil(1.5 * (started.info.slots if started.info else 1))

    def _returned(self, seat: _Seat, event: Returned) -> Results:
        seat.calls.popleft()
        results = []
        for one, hashes in event.results:
            item = seat.items.pop((one.problem_id, one.index))
            item.text_hash, item.solution_hash = hashes
            results.append((item, one))
        return results

    def _held(self, seat: _Seat) -> tuple[list[Item], list[Item]]:
        unsent = set(seat.unsent)
        return seat.unsent, [item for item in seat.items.values() if item not in unsent]


class LabelLane(Lane):
    """For checks and scores. Batches are of whole problems, sized to take a couple of seconds."""

    def __init__(self, stage: Stage, fleet: Fleet, group: Callable[[Sequence[Item]], Group]):
        super().__init__(stage, fleet)
        self._group = group
        self.size = 0  # about the bytes that the pending items take

    def put(self, items: list[Item]) -> None:
        super().put(items)
        self.size += sum(map(_size, items))

    def handle(self, event: Started | Returned | Lost) -> Results:
        results = super().handle(event)
        self.size -= sum(_size(item) for item, _ in results)
        return results

    def dispatch(self) -> None:
        for seat in self._seats.values():
            if not seat.calls:
                seat.alone = bool(self._suspects)
                self._send(seat, self._suspects.popleft() if seat.alone else self._batch(seat))
        for seat in self._seats.values():
            # A busy worker gets only a full batch: the rest may as well wait and grow.
            if len(seat.calls) < _CALLS and not seat.alone and self._holds(seat.capacity):
                self._send(seat, self._batch(seat))

    def _holds(self, count: int) -> bool:
        return any(total >= count for total in accumulate(map(len, self._queue)))

    def _batch(self, seat: _Seat) -> list[Item]:
        items: list[Item] = []
        while self._queue and len(items) < seat.capacity:
            items += self._queue.popleft()
        return items

    def _send(self, seat: _Seat, items: list[Item]) -> None:
        if groups := list(by_owner(items).values()):
            self._fleet.call(seat.worker, [self._group(group) for group in groups])
            seat.calls.append([item for group in groups for item in group])

    def _capacity(self, started: Started) -> int:
        return 16

    def _returned(self, seat: _Seat, event: Returned) -> Results:
        items = seat.calls.popleft()
        fitting = len(items) * _BATCH_SECONDS / max(event.seconds, 1e-3)
        seat.capacity = max(1, int(min(fitting, 4 * seat.capacity, _LARGEST_BATCH)))
        return list(zip(items, event.results, strict=True))

    def _held(self, seat: _Seat) -> tuple[list[Item], list[Item]]:
        begun, *later = seat.calls or [[]]
        return [item for call in later for item in call], begun


def _size(item: Item) -> int:
    candidate = item.candidate
    if candidate is None:
        return 0
    ids = len(candidate.token_ids or ())
    return 600 + len(candidate.text) + len(candidate.reasoning or "") + 64 * ids

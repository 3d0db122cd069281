"""Which problem gets the next samples."""

import heapq
import itertools
from collections import OrderedDict
from collections.abc import Iterator

from winnow.pipeline.progress import Item, Progress

Opened = tuple[Progress, list[Item]]

# Slots that would stand idle cost little, and each further round costs its longest sample.
_IDLE_BOLDNESS = 1.5
# Under a budget every token counts: this is only to keep the slots filled.
_BUDGET_BOLDNESS = 0.5


class Scheduler:
    """Open problems first, then new ones. Only when there is no other way to fill the slots does it
    draw samples that a stopping rule may turn out not to need."""

    def __init__(self, backlog: Iterator[Opened], *, speculate: bool) -> None:
        self.finished = 0  # problems
        self._backlog = backlog
        self._speculate = speculate
        self._wanting = OrderedDict[Progress, None]()  # as ordered sets
        self._hopeful = OrderedDict[Progress, None]()

    def next(self, most: int) -> list[Item]:
        """Items of one problem: up to `most` to draw, or stored ones to label. Empty for none."""
        while True:
            if self._wanting:
                progress = _pop(self._wanting)
                if items := self._draw(progress, progress.wanted(), most):
                    return items
            elif opened := next(self._backlog, None):
                progress, stored = opened
                self.changed(progress)
                if stored:
                    return stored
            elif self._hopeful:
                progress = _pop(self._hopeful)
                if items := self._draw(progress, progress.wanted(boldness=_IDLE_BOLDNESS), most):
                    return items
            else:
                return []

    def changed(self, progress: Progress) -> None:
        """Some of the problem's items have been settled."""
        if progress.undrawn and not progress.stopped:
            self._wanting[progress] = None
            if self._speculate:
                self._hopeful[progress] = None
        else:
            self._hopeful.pop(progress, None)
            self.finished += not progress.live

    def spent(self, draws: int, tokens: int) -> None:
        """These draws are back, and used so many tokens."""

    def _draw(self, progress: Progress, count: int, most: int) -> list[Item]:
        items = progress.draw(min(count, most))
        if count > most:
            self._wanting[progress] = None
        if not progress.undrawn:
            self._hopeful.pop(progress, None)
        return items


class BudgetScheduler(Scheduler):
    """Gives each problem a first try, and then the next tokens to the best chance per token.

    With no stopping rule it seeks one kept solution for every problem, then two, then four. Each
    draw in flight is counted at its longest, so the budget is never passed.
    """

    def __init__(self, backlog: Iterator[Opened], tokens: int, longest: int) -> None:
        super().__init__(backlog, speculate=False)
        self._left, self._longest = tokens, longest
        self._goal = 1
        self._heap: list[tuple[float, int, Progress]] = []
        self._entries: dict[Progress, int] = {}  # each waiting problem's newest entry in the heap
        self._content: dict[Progress, None] = {}  # at the present goal
        self._numbers = itertools.count()
        self._live: set[Progress] = set()

    def next(self, most: int) -> list[Item]:
        most = min(most, max(0, self._left // self._longest))
        while True:
            # With the budget spent, the backlog is still read to its end for missing labels.
            if most and self._wanting:
                progress = _pop(self._wanting)
            elif (most or not self._live) and (opened := next(self._backlog, None)):
                progress, stored = opened
                self.changed(progress)
                if stored:
                    return stored
                continue
            elif most and self._heap:
                _, entry, progress = heapq.heappop(self._heap)
                if self._entries.get(progress) != entry:
                    continue
                del self._entries[progress]
            elif most and self._content and not self._live:
                self._raise_goal()
                continue
            else:
                return []
            boldness = _BUDGET_BOLDNESS if progress.seen else 0
            if count := min(most, progress.wanted(goal=self._goal, boldness=boldness)):
                self._left -= count * self._longest
                self._live.add(progress)
                return progress.draw(count)
            if progress.undrawn and not progress.stopped and not progress.live:
                self._content[progress] = None

    def changed(self, progress: Progress) -> None:
        if progress.live:
            self._live.add(progress)
        else:
            self._live.discard(progress)
            progress.park()
        if not progress.undrawn or progress.stopped:
            self._entries.pop(progress, None)
            self.finished += not progress.live
        elif not progress.seen:
            self._wanting[progress] = None
        else:
            cost = max(1, progress.tokens) / progress.seen
            entry = self._entries[progress] = next(self._numbers)
            heapq.heappush(self._heap, (-progress.chance() / cost, entry, progress))

    def spent(self, draws: int, tokens: int) -> None:
        self._left += draws * self._longest - tokens

    def _raise_goal(self) -> None:
        self._goal *= 2
        content, self._content = self._content, {}
        for progress in content:
            self.changed(progress)


def _pop(waiting: OrderedDict[Progress, None]) -> Progress:
    return waiting.popitem(last=False)[0]

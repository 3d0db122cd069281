"""Which problem gets the next samples."""

import heapq
import itertools
from collections import OrderedDict
from collections.abc import Iterator

from winnow.pipeline.state import Phase, ProblemState

# Slots that would stand idle cost little, and each further round costs its longest sample.
_IDLE_BOLDNESS = 1.5
# Where each sample slows the rest, or under a budget: only those that are very likely needed.
_CAUTIOUS_BOLDNESS = 0.5


class Scheduler:
    """Open problems first, then new ones. Only when there is no other way to fill the slots does it
    draw samples that a stopping rule may turn out not to need.
    """

    def __init__(self, backlog: Iterator[ProblemState], *, speculate: bool) -> None:
        self.finished = 0  # problems
        self._backlog, self._speculate = backlog, speculate
        self._wanting = OrderedDict[ProblemState, None]()  # as ordered sets
        self._hopeful = OrderedDict[ProblemState, None]()

    def next(self, most: int, *, cheap: bool = True) -> ProblemState | None:
        """A problem that has just been opened, or has drawn up to `most`. Call `changed` on it.

        `cheap` says that one more sample would hardly slow those in flight.
        """
        while True:
            boldness = 0.0
            if self._wanting:
                state = _pop(self._wanting)
            elif opened := next(self._backlog, None):
                return opened
            elif self._hopeful:
                state = _pop(self._hopeful)
                boldness = _IDLE_BOLDNESS if cheap else _CAUTIOUS_BOLDNESS
            else:
                return None
            if count := min(most, state.wanted(boldness=boldness)):
                state.draw(count)
                return state

    def changed(self, state: ProblemState) -> None:
        """Some of the problem's samples have moved."""
        phase = state.phase
        if phase is Phase.OPEN:
            self._wanting[state] = None
            if self._speculate:
                self._hopeful[state] = None
        else:
            self._hopeful.pop(state, None)
            self.finished += phase is Phase.DONE

    def spent(self, draws: int, tokens: int) -> None:
        """These draws are back, and used so many tokens."""


class BudgetScheduler(Scheduler):
    """Gives each problem a first try, and then the next tokens to the best chance per token.

    With no stopping rule it seeks one kept solution for every problem, then two, then four. Each
    draw in flight is counted at its longest, so the budget is never passed.
    """

    def __init__(self, backlog: Iterator[ProblemState], tokens: int, longest: int) -> None:
        super().__init__(backlog, speculate=False)
        self._left, self._longest = tokens, longest
        self._goal = 1
        self._heap: list[tuple[float, int, ProblemState]] = []
        self._entries: dict[ProblemState, int] = {}  # each waiting problem's newest in the heap
        self._content: dict[ProblemState, None] = {}  # at the present goal
        self._numbers = itertools.count()
        self._busy: set[ProblemState] = set()

    def next(self, most: int, *, cheap: bool = True) -> ProblemState | None:
        most = min(most, max(0, self._left // self._longest))
        while True:
            # With the budget spent, the backlog is still read to its end for missing labels.
            if most and self._wanting:
                state = _pop(self._wanting)
            elif (most or not self._busy) and (opened := next(self._backlog, None)):
                return opened
            elif most and self._heap:
                _, entry, state = heapq.heappop(self._heap)
                if self._entries.get(state) != entry:
                    continue
                del self._entries[state]
            elif most and self._content and not self._busy:
                self._raise_goal()
                continue
            else:
                return None
            boldness = _CAUTIOUS_BOLDNESS if state.seen else 0
            if count := min(most, state.wanted(goal=self._goal, boldness=boldness)):
                self._left -= count * self._longest
                state.draw(count)
                return state
            if state.phase is Phase.OPEN and not state.busy:
                self._content[state] = None

    def changed(self, state: ProblemState) -> None:
        if state.busy:
            self._busy.add(state)
        else:
            self._busy.discard(state)
            state.park()
        if state.phase is not Phase.OPEN:
            self._entries.pop(state, None)
            self.finished += state.phase is Phase.DONE
        elif not state.seen:
            self._wanting[state] = None
        else:
            cost = max(1, state.tokens) / state.seen
            entry = self._entries[state] = next(self._numbers)
            heapq.heappush(self._heap, (-state.chance() / cost, entry, state))

    def spent(self, draws: int, tokens: int) -> None:
        self._left += draws * self._longest - tokens

    def _raise_goal(self) -> None:
        self._goal *= 2
        content, self._content = self._content, {}
        for state in content:
            self.changed(state)


def _pop(waiting: OrderedDict[ProblemState, None]) -> ProblemState:
    return waiting.popitem(last=False)[0]

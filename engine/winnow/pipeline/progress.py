"""The state of an open problem, and of each of its samples on the way through the stages."""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from winnow.records import Candidate, Problem
from winnow.selection.keeping import Outcome, flaw_before_scoring
from winnow.selection.rules import Stopping, StoppingPoint


@dataclass(slots=True, eq=False)
class Item:
    """One (problem, index), from the moment it is wanted until it has its labels."""

    owner: "Progress"
    index: int
    candidate: Candidate | None = None
    text_hash: str = ""
    solution_hash: str = ""
    outcome: Outcome | None = None
    needs_check: bool = False
    needs_score: bool = False
    told: bool = False  # the stopping rules have seen it
    strikes: int = 0  # workers that died while they held it


class Progress:
    def __init__(
        self,
        position: int,
        load: Callable[[int], Problem],
        undrawn: Iterable[int],
        stopping: Stopping,
    ) -> None:
        self.position = position
        self.undrawn = deque(undrawn)
        self.replica: int | None = None  # the sampler that has its prompt cached
        self.drawing: set[int] = set()  # indices at a sampler
        self.checking = 0
        self.to_score: list[Item] = []  # held, so that they share their prefix in one batch
        self.live = 0  # items anywhere
        self.untold = 0  # items whose outcome the rules have yet to see
        self.seen = 0
        self.tokens = 0
        self._load, self._stopping = load, stopping
        self._problem: Problem | None = None
        adaptive = stopping.config.adaptive
        self._point = StoppingPoint(stopping) if adaptive else None
        # The same rules again, fed as results come. They size the next round and never stop one.
        self._forecast = stopping.rules() if adaptive else []
        self._kept: set[str] = set()

    @property
    def problem(self) -> Problem:
        if self._problem is None:
            self._problem = self._load(self.position)
        return self._problem

    def park(self) -> None:
        """Let go of the text while the problem waits its turn."""
        self._problem = None

    @property
    def stopped(self) -> bool:
        return self._point is not None and self._point.reached

    def counts(self, index: int) -> bool:
        """False past the stopping point."""
        return self._point is None or not self._point.reached or index < self._point.counted

    def waits_for_score(self, outcome: Outcome) -> bool:
        """Whether the rules could read this outcome differently once it has its score."""
        referenced = outcome.verdict is not None
        if self._point is None or (referenced and flaw_before_scoring(outcome)):
            return False
        return self._stopping.reads_scores(referenced)

    def tell(self, index: int, outcome: Outcome | None) -> None:
        if self._point is None:
            return
        self._point.add(index, outcome)
        if outcome is not None:
            self.seen += 1
            self.tokens += outcome.tokens or 0
            for rule in self._forecast:
                rule.add(outcome)
            if not self._forecast and self._stopping.bar.keeps(outcome):
                self._kept.add(outcome.solution_hash)

    def wanted(self, *, goal: int = 1, boldness: float = 0) -> int:
        """How many to draw now: those that are sure to count, or if that is more, `boldness` times
        those that the problem is expected to need.

        Under a token budget with no rule, the problem aims at `goal` kept solutions.
        """
        if self._point is None or not self.undrawn:
            return len(self.undrawn)
        if self.stopped:
            return 0
        if self._forecast:
            # A forecast that is met while the rules are not has a gap in the indices to fill.
            needed = max(1, *(rule.needed() for rule in self._forecast))
        else:
            needed = goal - len(self._kept)
        if boldness:
            needed = max(needed, int(needed * boldness / self.chance()))
        return max(0, min(needed - self.untold, len(self.undrawn)))

    def chance(self) -> float:
        """That the next sample is of the kind needed, by Jeffreys' prior."""
        unmet = (rule.hits() for rule in self._forecast if rule.needed())
        hits = min(unmet, default=self.seen) if self._forecast else len(self._kept)
        return (hits + 0.5) / (self.seen + 1)

    def draw(self, count: int) -> list[Item]:
        self.live += count
        self.untold += count
        indices = [self.undrawn.popleft() for _ in range(count)]
        self.drawing.update(indices)
        return [Item(self, index) for index in indices]

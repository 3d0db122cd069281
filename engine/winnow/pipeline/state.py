"""An open problem and its samples. Every transition of either is made here.

A problem goes OPEN -> FINISHING -> DONE. A sample goes down the job's list of stages, past those
that it does not need, and the stopping rules see it once no stage ahead could change their mind.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Protocol

from winnow.records import Candidate, Check, Problem, Subject
from winnow.runtime.tasks import Task
from winnow.selection.keeping import Outcome
from winnow.selection.rules import Stopping, StoppingPoint

_SAMPLE_BYTES = 600  # what its records take beside the text
_TOKEN_ID_BYTES = 64  # with its log-probability, as Python objects


class Phase(Enum):
    OPEN = auto()  # it may draw more
    FINISHING = auto()  # it draws no more, and some of its samples are still at a stage
    DONE = auto()


@dataclass(slots=True, eq=False)
class Sample(Task):
    """One (problem, index), from the moment that it is wanted until it has its labels."""

    state: "ProblemState"
    index: int
    todo: tuple[int, ...]  # the stages that it has yet to pass, by place; it is at the first
    candidate: Candidate | None = None
    paused: Candidate | None = None  # as far as it has got, while it is between two turns
    text_hash: str = ""
    outcome: Outcome | None = None
    check: Check | None = None  # once a stage of this job has made or read it
    seen: bool = False  # by the stopping rules

    @property
    def subject(self) -> Subject:
        return self.state.problem.id, self.index, self.text_hash

    def fill(self, candidate: Candidate, text_hash: str, outcome: Outcome) -> None:
        self.candidate, self.text_hash, self.outcome = candidate, text_hash, outcome
        ids = len(candidate.token_ids or ())
        self.size = _SAMPLE_BYTES + candidate.characters + _TOKEN_ID_BYTES * ids


class Routing(Protocol):
    """What a problem asks of a stage. `stages.base.Stage` explains each."""

    together: bool
    labels_uncounted: bool

    def wants(self, outcome: Outcome) -> bool: ...

    def decides(self, outcome: Outcome, stopping: Stopping) -> bool: ...


@dataclass(slots=True)
class Moves:
    """What the loop must do for a problem."""

    sent: list[tuple[int, list[Sample]]] = field(default_factory=list)  # by the stage's place
    cancelled: list[Sample] = field(default_factory=list)  # draws past the stopping point


class ProblemState:
    def __init__(
        self,
        position: int,
        load: Callable[[int], Problem],
        undrawn: Iterable[int],
        stopping: Stopping,
        stages: Sequence[Routing],
    ) -> None:
        self.position = position  # in the run
        self.seen = self.tokens = 0  # of the samples that the rules have seen
        self._load, self._stopping, self._stages = load, stopping, stages
        self._problem: Problem | None = None
        self._undrawn = deque(undrawn)
        self._drawing: dict[Sample, None] = {}
        self._at = [0] * len(stages)  # how many samples are at each stage
        self._waiting: dict[int, list[Sample]] = {}  # those of them that are not yet sent to it
        self._unseen = 0
        self._promising: set[Sample] = set()  # unseen only for want of a grade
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

    @property
    def phase(self) -> Phase:
        if self._undrawn and not self._stopped:
            return Phase.OPEN
        return Phase.FINISHING if self.busy else Phase.DONE

    @property
    def busy(self) -> bool:
        """Whether any of its samples is at a stage."""
        return any(self._at)

    def park(self) -> None:
        """Let go of the text while the problem waits its turn."""
        self._problem = None

    def restore_finished(self, index: int, outcome: Outcome | None) -> None:
        """A sample that an earlier job finished. None is one that it failed to draw."""
        self._show_rules(index, outcome)

    def restore_unfinished(self, samples: list[Sample]) -> None:
        """Stored samples that lack a label."""
        self._unseen += len(samples)
        self._route(samples)

    def draw(self, count: int) -> None:
        """Open so many more samples, at the first stage."""
        everything = tuple(range(len(self._stages)))
        indices = (self._undrawn.popleft() for _ in range(count))
        samples = [Sample(self.position, 0, self, index, everything) for index in indices]
        self._at[0] += count
        self._unseen += count
        self._drawing.update(dict.fromkeys(samples))
        self._waiting.setdefault(0, []).extend(samples)

    def advance(self, samples: list[Sample]) -> None:
        """These are back from their stage, and what it gave is stored and in their outcomes."""
        for sample in samples:
            self._at[sample.todo[0]] -= 1
            self._drawing.pop(sample, None)
            sample.todo = sample.todo[1:] if sample.outcome else ()
        self._route(samples)

    def moves(self) -> Moves:
        """Call this after each of the above."""
        moves = Moves()
        for place in sorted(self._waiting):
            if waiting := self._release(place):
                sent = [one for one in waiting if self.needs(one.index, place)]
                self._at[place] -= len(waiting) - len(sent)
                if sent:
                    moves.sent.append((place, sorted(sent, key=lambda one: one.index)))
        if self._stopped:
            moves.cancelled, self._drawing = list(self._drawing), {}
        return moves

    def needs(self, index: int, place: int) -> bool:
        """False for most stages once the sample is known to lie past the stopping point."""
        point = self._point
        counts = point is None or not point.reached or index < point.counted
        return counts or self._stages[place].labels_uncounted

    def wanted(self, *, goal: int = 1, boldness: float = 0) -> int:
        """How many to draw now: those that are sure to count, or if that is more, `boldness` times
        those that the problem is expected to need.

        Under a token budget with no rule, the problem aims at `goal` kept solutions.
        """
        if self._point is None or not self._undrawn:
            return len(self._undrawn)
        if self._stopped:
            return 0
        if self._forecast:
            # A forecast that is met while the rules are not has a gap in the indices to fill.
            needed = max(rule.needed() for rule in self._forecast)
            needed, boldness = (needed, boldness) if needed else (1, 0)
        else:
            needed = goal - len(self._kept)
        if boldness and (beyond := needed - len(self._promising)) > 0:
            needed += max(0, int(beyond * boldness / self.chance()) - beyond)
        return max(0, min(needed - self._unseen, len(self._undrawn)))

    def chance(self) -> float:
        """That the next sample is of the kind needed, by Jeffreys' prior."""
        unmet = (rule.hits() for rule in self._forecast if rule.needed())
        hits = min(unmet, default=self.seen) if self._forecast else len(self._kept)
        return (hits + len(self._promising) + 0.5) / (self.seen + len(self._promising) + 1)

    @property
    def _stopped(self) -> bool:
        return self._point is not None and self._point.reached

    def _release(self, place: int) -> list[Sample]:
        """The waiting samples that go to this stage now.

        A stage that takes them together waits for the rest, unless those that no unfinished sample
        comes before could meet the rules. The rest may then be cancelled.
        """
        if not (self._stages[place].together and any(self._at[:place])):
            return self._waiting.pop(place)
        if not (self._promising and self._forecast):
            return []
        frontier = min((one.index for one in self._drawing), default=math.inf)
        early = [one for one in self._waiting[place] if one.index < frontier]
        needed = max(rule.needed() for rule in self._forecast)
        if not 0 < needed <= len(self._promising.intersection(early)):
            return []
        self._waiting[place] = [one for one in self._waiting[place] if one.index > frontier]
        return early

    def _route(self, samples: list[Sample]) -> None:
        stages = self._stages
        for sample in samples:
            outcome, todo = sample.outcome, sample.todo
            while outcome and todo and not stages[todo[0]].wants(outcome):
                todo = sample.todo = todo[1:]
            if todo:
                self._at[todo[0]] += 1
                self._waiting.setdefault(todo[0], []).append(sample)
            if not self._point or sample.seen:
                continue
            if self._rules_wait_for(sample):
                if stages[todo[0]].together:
                    self._promising.add(sample)
            else:
                sample.seen = True
                self._promising.discard(sample)
                self._unseen -= 1
                self._show_rules(sample.index, outcome)

    def _rules_wait_for(self, sample: Sample) -> bool:
        outcome, ahead = sample.outcome, (self._stages[place] for place in sample.todo)
        return outcome is not None and any(
            stage.wants(outcome) and stage.decides(outcome, self._stopping) for stage in ahead
        )

    def _show_rules(self, index: int, outcome: Outcome | None) -> None:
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

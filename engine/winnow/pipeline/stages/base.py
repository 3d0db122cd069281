"""What a stage is to the job loop."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa

from winnow.pipeline.state import ProblemState, Sample
from winnow.records import Check, Failure, Group, Judgment, Score
from winnow.runtime.worker import Backend, In, Out
from winnow.selection.keeping import Outcome, flaw_before_scoring, may_be_kept
from winnow.selection.rules import Stopping
from winnow.selection.verdicts import Bools
from winnow.store import Run, RunWriter
from winnow.store.schemas import LABELS

Label = TypeVar("Label", bound=Check | Score | Judgment)


@dataclass(frozen=True, slots=True)
class Tally:
    """What some results came to."""

    stored: int
    failures: int
    tokens: int = 0  # sampled, with those of cancelled samples
    cancelled_tokens: int = 0


class Stage(ABC, Generic[In, Out]):
    name: str
    together = False  # a sample waits for those of its problem that are still at earlier stages
    whole_groups = False  # the samples of a problem that wait together go to a worker together
    labels_uncounted = False  # it also takes samples past their problem's stopping point

    def __init__(self, backends: Sequence[Backend[In, Out]]) -> None:
        self.backends = backends

    def wants(self, outcome: Outcome) -> bool:
        """False to let this sample pass."""
        return True

    def decides(self, outcome: Outcome, stopping: Stopping) -> bool:
        """Whether the stopping rules must wait for this stage's result."""
        return True

    def screen(
        self, samples: list[Sample]
    ) -> tuple[list[Sample], list[tuple[Sample, Out | Failure]]]:
        """Of arriving samples, those for a worker, and the results of those that need none."""
        return samples, []

    def spread(
        self, results: list[tuple[Sample, Out | Failure]]
    ) -> list[tuple[Sample, Out | Failure]]:
        """Workers' results, and with them those of the samples that `screen` held back."""
        return results

    @abstractmethod
    def pack(self, samples: list[Sample]) -> In:
        """What a worker is sent for these samples of one problem."""

    @abstractmethod
    def store(self, writer: RunWriter, results: list[tuple[Sample, Out | Failure]]) -> Tally:
        """Write the results, and only then put them into the samples."""


class LabelStage(Stage[Group, Label]):
    """Adds a row to its table for each candidate."""

    name: Literal["check", "verify", "score", "judge"]

    def __init__(self, backends: Sequence[Backend[Group, Label]], maker: str) -> None:
        super().__init__(backends)
        self.maker = maker

    def labelled(self, run: Run, outcomes: pa.Table) -> Bools:
        """Which stored candidates have this stage's label. `outcomes` has a row for each."""
        return run.index.label_rows(LABELS[self.name][0], self.maker) >= 0

    def may_want(self, outcomes: pa.Table, changing: Bools) -> Bools:
        """`wants` for stored candidates, or more. Those `changing` lack an earlier label."""
        return np.ones(len(outcomes), dtype=np.bool_)

    @abstractmethod
    def apply(self, label: Label, outcome: Outcome, sample: Sample) -> None:
        """Put into the outcome what selection reads of the label."""

    def write(self, writer: RunWriter, results: list[tuple[Sample, Label | Failure]]) -> None:
        assert self.name != "verify"  # which has no table of its own
        writer.add_labels(self.name, self.maker, [(s.subject, label) for s, label in results])

    def store(self, writer: RunWriter, results: list[tuple[Sample, Label | Failure]]) -> Tally:
        self.write(writer, results)
        stored = 0
        for sample, label in results:
            if sample.outcome and not isinstance(label, Failure):
                self.apply(label, sample.outcome, sample)
                stored += 1
        return Tally(stored, len(results) - stored)


class GradeStage(LabelStage[Label]):
    """Gives scores. The stopping rules read those of one such stage, the job's `decider`."""

    def __init__(
        self,
        backends: Sequence[Backend[Group, Label]],
        maker: str,
        *,
        decider: bool,
        only_keepable: bool,
    ) -> None:
        super().__init__(backends, maker)
        self.decider, self._only_keepable = decider, only_keepable

    def wants(self, outcome: Outcome) -> bool:
        return not (self._only_keepable and flaw_before_scoring(outcome))

    def may_want(self, outcomes: pa.Table, changing: Bools) -> Bools:
        return may_be_kept(outcomes) | changing | (not self._only_keepable)

    def decides(self, outcome: Outcome, stopping: Stopping) -> bool:
        graded = outcome.verdict is not None
        hopeless = graded and flaw_before_scoring(outcome)
        return self.decider and not hopeless and stopping.reads_scores(graded)


class AskOnce(Generic[Label]):
    """For a stage's `screen` and `spread`: one call serves a problem's samples with equal keys."""

    def __init__(self) -> None:
        # By problem and key: the label, or else the samples that wait for it.
        self._known = WeakKeyDictionary[ProblemState, dict[Hashable, Label | list[Sample]]]()

    def label(self, sample: Sample, key: Hashable) -> Label | None:
        known = self._known.get(sample.state, {}).get(key)
        return None if isinstance(known, list) else known

    def is_first(self, sample: Sample, key: Hashable) -> bool:
        """If not, the sample waits here for the first one's result."""
        known = self._known.setdefault(sample.state, {})
        if isinstance(waiting := known.get(key), list):
            waiting.append(sample)
            return False
        known[key] = []
        return True

    def answered(self, sample: Sample, key: Hashable, result: Label | Failure) -> list[Sample]:
        """The samples that waited for this result. After a failure, the next one asks again."""
        known = self._known[sample.state]
        waiting = known.pop(key)
        if not isinstance(result, Failure):
            known[key] = result
        return waiting if isinstance(waiting, list) else []

"""What a stage is to the job loop."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

import numpy as np
import pyarrow as pa

from winnow.pipeline.state import Sample
from winnow.plan.build import Plan
from winnow.records import Check, Failure, Group, Judgment, Pick, Score
from winnow.runtime.worker import Backend, In, Out
from winnow.selection.keeping import Outcome
from winnow.selection.rules import Stopping
from winnow.selection.verdicts import Bools
from winnow.store import Run, RunWriter
from winnow.store.schemas import LABELS

Label = TypeVar("Label", bound=Check | Score | Judgment | Pick)


@dataclass(frozen=True, slots=True)
class StoredCounts:
    """What a batch of results came to."""

    stored: int
    failures: int
    tokens: int = 0  # sampled, with those of cancelled samples
    cancelled_tokens: int = 0


class Stage(ABC, Generic[In, Out]):
    name: str
    together = False  # a sample waits for those of its problem that are still at earlier stages
    whole_groups = False  # the samples of a problem that wait together go to a worker together
    labels_uncounted = False  # it also takes samples past their problem's stopping point

    backends: Sequence[Backend[In, Out]]

    def __init__(self, plan: Plan, run: Run) -> None:
        """`run` is the folder as it stands when the job begins."""
        self.plan, self.run = plan, run

    @classmethod
    def is_in(cls, plan: Plan) -> bool:
        """Whether this plan's job has the stage."""
        return True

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
    def store(self, writer: RunWriter, results: list[tuple[Sample, Out | Failure]]) -> StoredCounts:
        """Write the results, and only then put them into the samples."""


class LabelStage(Stage[Group, Label]):
    """Adds a row to its table for each candidate."""

    kind: Literal["check", "score", "judge"]  # of label, which picks its table
    maker: str  # the name that its rows go by

    def labelled(self, run: Run, outcomes: pa.Table) -> Bools:
        """Which stored candidates have this stage's label. `outcomes` has a row for each."""
        return run.index.label_rows(LABELS[self.kind][0], self.maker) >= 0

    def may_want(self, outcomes: pa.Table, changing: Bools) -> Bools:
        """`wants` for stored candidates, or more. Those `changing` lack an earlier label."""
        return np.ones(len(outcomes), dtype=np.bool_)

    def apply(self, label: Label, outcome: Outcome, sample: Sample) -> None:
        """Put into the outcome what selection reads of the label."""

    def write(self, writer: RunWriter, results: list[tuple[Sample, Label | Failure]]) -> None:
        labels = [(sample.subject, label) for sample, label in results]
        writer.add_labels(self.kind, self.maker, labels, self.name)

    def store(
        self, writer: RunWriter, results: list[tuple[Sample, Label | Failure]]
    ) -> StoredCounts:
        self.write(writer, results)
        stored = 0
        for sample, label in results:
            if sample.outcome and not isinstance(label, Failure):
                self.apply(label, sample.outcome, sample)
                stored += 1
        return StoredCounts(stored, len(results) - stored)

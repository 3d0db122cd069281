"""From a model's rows to scores: first on the device with no sync, then on the host."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from winnow.errors import InputError
from winnow.records import Score
from winnow.scoring.base import Reads, upload
from winnow.scoring.encoder import Encoder
from winnow.scoring.formats import CriticFormat
from winnow.scoring.pack import Input, Ints
from winnow.scoring.plan import ScorerSpec
from winnow.scoring.rubric import GRADES
from winnow_kernels.segments import reduce_segments

Values = NDArray[np.float64]


class Readout(ABC):
    @abstractmethod
    def read(self, rows: Reads, inputs: Sequence[Input]) -> Tensor: ...

    def scores(self, values: Values, inputs: Sequence[Input]) -> list[Score]:
        """`values` is what `read` gave, copied to the host."""
        return [Score(value) for value in values.tolist()]


class CriticReadout(Readout):
    """The expected grade, among the probability that falls on grades."""

    def __init__(self, form: CriticFormat, device: torch.device) -> None:
        self._first, self._splits_ten = form.labels[0], form.splits_ten
        self._labels = torch.tensor(form.labels, device=device)

    def read(self, rows: Reads, inputs: Sequence[Input]) -> Tensor:
        logits = rows.label_logits(self._labels)
        # One label's log-probability gives the softmax's denominator, and so all the others.
        first = rows.logprobs(np.full(len(logits), self._first))
        return (logits - logits[:, :1] + first[:, None]).view(len(inputs), -1, len(GRADES))

    def scores(self, values: Values, inputs: Sequence[Input]) -> list[Score]:
        most = values[:, 0, : len(GRADES) - self._splits_ten].max(1, keepdims=True)
        weights = np.exp(values[:, 0] - most)  # scaled, as the mass may be too small for a float
        if self._splits_ten:
            # After "1", a "0" makes 10, another digit makes no grade, and the rest makes 1.
            following = np.exp(values[:, 1])
            weights[:, -1] = weights[:, 0] * following[:, -1]
            weights[:, 0] *= np.maximum(1 - following.sum(1), 0)
        totals = weights.sum(1, keepdims=True)
        shares, masses = weights / totals, np.minimum(totals * np.exp(most), 1)[:, 0]
        return [
            Score(float(share @ GRADES), distribution=tuple(share.tolist()), grade_mass=float(mass))
            for share, mass in zip(shares, masses, strict=True)
        ]


class OutcomeReadout(Readout):
    """A head's one output as it is; of two, the probability of the good one."""

    def __init__(self, labels: Tensor | None) -> None:
        self._labels = labels

    def read(self, rows: Reads, inputs: Sequence[Input]) -> Tensor:
        logits = rows.head() if self._labels is None else rows.label_logits(self._labels)
        return logits[:, 0] if logits.shape[1] == 1 else _probability(logits)


class StepsReadout(Readout):
    """The probability that each step is right, and their combination."""

    def __init__(self, labels: Tensor | None, plan: ScorerSpec) -> None:
        self._labels, self._combine = labels, plan.preset.combine

    def read(self, rows: Reads, inputs: Sequence[Input]) -> Tensor:
        steps = _probability(
            rows.head() if self._labels is None else rows.label_logits(self._labels)
        )
        combined = reduce_segments(steps, upload(_offsets(inputs), steps.device), self._combine)
        return torch.cat([combined, steps])

    def scores(self, values: Values, inputs: Sequence[Input]) -> list[Score]:
        combined, *steps = np.split(values, len(inputs) + _offsets(inputs)[:-1])
        return [
            Score(float(v), steps=tuple(s.tolist())) for v, s in zip(combined, steps, strict=True)
        ]


class LogprobReadout(Readout):
    """The summed log-probability of the tokens that follow the reads."""

    def read(self, rows: Reads, inputs: Sequence[Input]) -> Tensor:
        each = rows.logprobs(np.concatenate([one.ids[one.reads + 1] for one in inputs]))
        return reduce_segments(each, upload(_offsets(inputs), each.device), "sum")


def make_readout(plan: ScorerSpec, encoder: Encoder, device: torch.device) -> Readout:
    if isinstance(encoder.format, CriticFormat):
        return CriticReadout(encoder.format, device)
    if plan.readout == "logprob":
        return LogprobReadout()
    ids = label_ids(plan, encoder)
    labels = torch.tensor(ids, device=device) if ids else None
    return StepsReadout(labels, plan) if plan.readout == "steps" else OutcomeReadout(labels)


def label_ids(plan: ScorerSpec, encoder: Encoder) -> list[int]:
    """The tokens whose logits the read-out asks for, if any."""
    if isinstance(encoder.format, CriticFormat):
        return encoder.format.labels
    if plan.head != "lm" or plan.readout == "logprob":
        return []
    bad, good = (ids[-1:] for ids in encoder.chat.encode(plan.preset.labels))
    if not bad or not good or bad == good:
        raise InputError(f"{plan.folder}: the tokenizer does not tell + from -")
    return bad + good


def _probability(logits: Tensor) -> Tensor:
    """Of "good", from its own logit or from the pair (bad, good)."""
    return (logits[:, 0] if logits.shape[1] == 1 else logits[:, 1] - logits[:, 0]).sigmoid()


def _offsets(inputs: Sequence[Input]) -> Ints:
    return np.cumsum([0, *(len(one.reads) for one in inputs)])

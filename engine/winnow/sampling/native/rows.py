"""A step's rows on the device: each sample's latest token, and then any draft that follows it."""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from winnow.sampling.native.slots import STATE

Fields = dict[str, Tensor]


def fields_of(states: Tensor) -> Fields:
    """Views of the fields of [samples, bytes], which holds a `slots.STATE` in each row."""
    assert STATE.fields is not None
    views = {}
    for name, (kind, offset, *_) in STATE.fields.items():
        view = states[:, offset : offset + kind.itemsize].view(getattr(torch, kind.base.name))
        views[name] = view if kind.shape else view[:, 0]
    return views


def as_bytes(states: np.ndarray) -> Tensor:
    return torch.from_numpy(states.view(np.uint8).reshape(len(states), -1))


class Rows(NamedTuple):
    starts: Tensor  # [samples + 1] each sample's first row
    owners: Tensor  # [rows] each row's sample
    offsets: Tensor  # [rows] 0 for the sample's latest token, then 1, 2, ... along its draft
    contexts: Tensor  # [rows, CONTEXT] the row's token, and those before it

    @classmethod
    def plain(cls, contexts: Tensor) -> Self:
        starts = torch.arange(len(contexts) + 1, device=contexts.device)
        return cls(starts, starts[:-1], torch.zeros_like(starts[:-1]), contexts.contiguous())

    @classmethod
    def drafted(cls, contexts: Tensor, drafts: Tensor, counts: Tensor, total: int) -> Self:
        """Sample i gets `counts[i]` rows, `total` in all. `drafts` is [samples, depth]."""
        starts, rows = pad(counts.cumsum(0), (1, 0)), torch.arange(total, device=counts.device)
        owners = torch.searchsorted(starts[1:], rows, right=True)
        offsets = rows - starts[owners]
        ages = torch.arange(contexts.shape[1], device=counts.device)
        longer = torch.cat([drafts.flip(1), contexts], 1)
        shifted = longer[owners[:, None], drafts.shape[1] - offsets[:, None] + ages]
        return cls(starts, owners, offsets, shifted)

    def reached(self, drawn: Tensor, ended: Tensor) -> Tensor:
        """[rows] whether each earlier row of the sample drew the token of the row after it."""
        breaks = (ended | (drawn != self.contexts[:, 0].roll(-1))).long()
        before = breaks.cumsum(0) - breaks
        return before == before[self.starts[self.owners]]

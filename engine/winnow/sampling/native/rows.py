"""A pass's rows on the device: each sample's latest token, and then any draft that follows it."""

from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from winnow.sampling.native.batch import Fields
from winnow.sampling.native.drafter import Draft
from winnow_kernels.paged_attention import PagedAttention


class Rows(NamedTuple):
    starts: Tensor  # [samples + 1] each sample's first row
    owners: Tensor  # [rows] each row's sample
    offsets: Tensor  # [rows] 0 for the sample's latest token, then 1, 2, ... along its draft
    contexts: Tensor  # [rows, CONTEXT] the row's token, and those before it
    most: int  # rows that one sample may have

    @classmethod
    def plain(cls, samples: Fields) -> Self:
        contexts = samples["context"].contiguous()
        starts = torch.arange(len(contexts) + 1, device=contexts.device)
        return cls(starts, starts[:-1], torch.zeros_like(starts[:-1]), contexts, 1)

    @classmethod
    def drafted(cls, samples: Fields, draft: Draft, total: int | None = None) -> Self:
        """Padded to `total` rows, if that is given. If it is not, this waits for the device."""
        contexts, depth = samples["context"], draft.tokens.shape[1]
        if total is None:
            counts = 1 + (draft.priorities > 0).sum(1)
            total = int(counts.sum())
        else:
            counts = _share_out(total, samples["alive"], draft.priorities)
        starts, rows = pad(counts.cumsum(0), (1, 0)), torch.arange(total, device=counts.device)
        owners = torch.searchsorted(starts[1:], rows, right=True)
        offsets = rows - starts[owners]
        ages = torch.arange(contexts.shape[1], device=counts.device)
        longer = torch.cat([draft.tokens.flip(1), contexts], 1)
        shifted = longer[owners[:, None], depth - offsets[:, None] + ages]
        return cls(starts, owners, offsets, shifted, depth + 1)

    def attention(self, table: Tensor, cached: Tensor) -> PagedAttention:
        """`cached` counts each sample's keys in these pages, up to those of its rows."""
        lengths = cached + self.starts.diff()
        return PagedAttention(table[: len(cached)], lengths.int(), self.starts.int(), self.most)

    def reached(self, drawn: Tensor, ended: Tensor) -> Tensor:
        """[rows] whether each earlier row of the sample drew the token of the row after it."""
        breaks = (ended | (drawn != self.contexts[:, 0].roll(-1))).long()
        before = breaks.cumsum(0) - breaks
        return before == before[self.starts[self.owners]]


def _share_out(total: int, alive: Tensor, priorities: Tensor) -> Tensor:
    """Each sample's rows. The idle samples take those that no draft wants, as padding."""
    order = priorities.flatten().argsort(descending=True, stable=True)
    ranks = torch.empty_like(order).scatter_(
        0, order, torch.arange(len(order), device=order.device)
    )
    chosen = (priorities > 0) & (ranks.view_as(priorities) < total - alive.sum())
    counts, most = alive + chosen.sum(1), priorities.shape[1] + 1
    padding = total - counts.sum() - most * ((~alive).cumsum(0) - 1)
    return torch.where(alive, counts, padding.clamp(0, most))

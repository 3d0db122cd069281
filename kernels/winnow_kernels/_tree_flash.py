"""Tree attention as one causal FlashAttention call: each run is a sequence of its own.

FlashAttention lines a sequence's queries up with its last keys, which is where a run's are.
"""

from __future__ import annotations

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from winnow_kernels._flash import Flash, window_size
from winnow_kernels.tree import TreeLayout, to_device


def flash_on_pages(
    flash: Flash, q: Tensor, k: Tensor, v: Tensor, layout: TreeLayout, window: int | None
) -> Tensor:
    """Version 3 takes k and v as they are, as a cache with pages of one token."""
    queries, keys, table = layout.plan(_page_plan, q.device)
    out: Tensor = flash.varlen(
        q,
        k[:, None],
        v[:, None],
        max_seqlen_q=int(np.diff(layout.run_queries).max()),
        cu_seqlens_q=queries,
        max_seqlen_k=table.shape[1],
        seqused_k=keys,
        block_table=table,
        causal=True,
        window_size=window_size(window),
        num_splits=1,
    )
    return out


def flash_on_copies(
    flash: Flash, q: Tensor, k: Tensor, v: Tensor, layout: TreeLayout, window: int | None
) -> Tensor:
    """Version 2 needs each sequence's keys side by side."""
    queries, keys, tokens = layout.plan(_copy_plan, q.device)
    out: Tensor = flash.varlen(
        q,
        k.index_select(0, tokens),
        v.index_select(0, tokens),
        max_seqlen_q=int(np.diff(layout.run_queries).max()),
        cu_seqlens_q=queries,
        max_seqlen_k=int(layout.run_keys.max()),
        cu_seqlens_k=keys,
        causal=True,
        window_size=window_size(window),
    )
    return out


def _page_plan(layout: TreeLayout, device: torch.device) -> list[Tensor]:
    return [to_device(x, device) for x in (layout.run_queries, layout.run_keys, _table(layout))]


def _copy_plan(layout: TreeLayout, device: torch.device) -> list[Tensor]:
    table, keys = _table(layout), layout.run_keys
    tokens = table[np.arange(table.shape[1]) < keys[:, None]]
    return [to_device(x, device) for x in (layout.run_queries, np.append(0, keys.cumsum()), tokens)]


def _table(layout: TreeLayout) -> NDArray[np.int32]:
    """[runs, longest] the token indices of each run's sequence."""
    table = np.zeros((len(layout.lengths), (layout.depths + layout.lengths).max()), np.int32)
    columns = (layout.starts, layout.lengths, layout.depths, layout.parents)
    for segment, (start, length, depth, parent) in enumerate(np.stack(columns, 1).tolist()):
        table[segment, :depth] = table[parent, :depth]
        table[segment, depth : depth + length] = np.arange(start, start + length)
    return table[layout.run_segments]

"""Paged attention on a CPU that reads the pages where they lie, with no padding.

A row's scores are a sampled matrix product, and its weighted values an embedding bag. Pages that
several rows share (their prompt) are read once for all of them, as a dense product.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from winnow_kernels._cascade import as_index, attend, merge

_LEAST_SHARERS = 4  # for fewer, a call of their own costs more than it saves


class RaggedAttention:
    def __init__(
        self, table: Tensor, lengths: Tensor, window: int | None, heads: int, cache: torch.Size
    ) -> None:
        pages, page, kv_heads, _ = cache
        lengths = lengths.long()
        longest = int(lengths.max())
        firsts = (lengths - (window or longest)).clamp_(min=0)  # each row's first key of its own
        self._shared = [] if firsts.any() else list(_shared_pages(table, lengths, page))
        for rows, common in self._shared:
            firsts[rows] = len(common) * page

        # One bag for each (row, head), holding its keys' rows in the cache as [-1, D].
        self._sizes = (lengths - firsts).repeat_interleave(heads)
        self._offsets = pad(self._sizes.cumsum(0), (1, 0))
        self._bags = bags = torch.repeat_interleave(self._sizes)
        skips = firsts.repeat_interleave(heads) - self._offsets[:-1]
        tokens = torch.arange(len(bags)) + skips[bags]
        places = table[bags // heads, tokens // page].long() * page + tokens % page
        self._keys = places * kv_heads + bags % heads // (heads // kv_heads)
        shape = (len(self._sizes), pages * page * kv_heads)
        with warnings.catch_warnings(action="ignore"):  # that sparse tensors are in beta
            self._pattern = torch.sparse_csr_tensor(
                self._offsets, self._keys, torch.zeros(len(bags)), shape, check_invariants=False
            )

    def __call__(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        dim, queries = q.shape[2], q.float().contiguous()
        scores = torch.sparse.sampled_addmm(
            self._pattern, queries.view(-1, dim), k.view(-1, dim).T, alpha=1 / math.sqrt(dim)
        ).values()
        peak = torch.segment_reduce(scores, "max", offsets=self._offsets, unsafe=True)
        weights = scores.sub_(peak.index_select(0, self._bags)).exp_()
        total = torch.segment_reduce(weights, "sum", offsets=self._offsets, unsafe=True)
        out = embedding_bag(
            self._keys, v.view(-1, dim), self._offsets[:-1], mode="sum", per_sample_weights=weights
        )
        out = out.div_(total[:, None]).view(q.shape)
        log_totals = total.log_().add_(peak).view(q.shape[:2])
        for rows, pages in self._shared:
            keys, values = (x.index_select(0, pages).flatten(0, 1) for x in (k, v))
            merge(out, log_totals, rows, *attend(queries[rows], keys, values))
        return out.to(q.dtype)


def _shared_pages(
    table: Tensor, lengths: Tensor, page: int
) -> Iterator[tuple[slice | Tensor, Tensor]]:
    """Groups of rows, each with the whole pages that all its rows begin with."""
    pages, whole = table.numpy(), (lengths.numpy() - 1) // page
    leaders, counts = np.unique(pages[whole > 0, 0], return_counts=True)
    for leader in leaders[counts >= _LEAST_SHARERS]:
        rows = np.flatnonzero((pages[:, 0] == leader) & (whole > 0))
        theirs = pages[rows, : whole[rows].min()]
        common = np.logical_and.accumulate((theirs == theirs[0]).all(0))
        yield as_index(rows), torch.from_numpy(theirs[0, common])

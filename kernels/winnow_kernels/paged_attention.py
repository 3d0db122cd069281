"""The attention of a decode step: each sample's last few tokens, over keys that lie in pages.

A sample has one row, or several when it verifies a draft. Its cache is read once for all of them.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Hashable, Iterator
from functools import cache, partial
from itertools import pairwise

import torch
from torch import Tensor

from winnow_kernels import cpu
from winnow_kernels._flash import Flash, find_flash, window_size
from winnow_kernels._paged import REFERENCE_KEYS, Chunks, KeyBlock, paged_attention_triton
from winnow_kernels._race import fastest
from winnow_kernels._ragged import RaggedAttention
from winnow_kernels._triton import cdiv, is_hopper
from winnow_kernels.switches import runs_kernels

OP = "paged attention"
SCORING_OP = "paged attention with page scores"
_C_PAGE = 16  # the page that cpu.c is written for
_MOST_CHUNKED_SAMPLES = 1024  # more fill the GPU without cutting their keys into chunks


class PagedAttention:
    """One step's attention. What it works out for the first layer, it keeps for the others.

    `table` [samples, most pages] lists each sample's pages, and `lengths` [samples] counts its
    keys, those of its own rows included. `starts` [samples + 1] says where each sample's rows
    start, and none has more than `most_rows`. A sample with no rows has no keys. All are int32.
    """

    def __init__(self, table: Tensor, lengths: Tensor, starts: Tensor, most_rows: int = 1) -> None:
        self._table, self._lengths, self._starts = table, lengths, starts
        self._most_rows = most_rows
        self._chunks = cache(partial(Chunks.cut, lengths, starts))
        self._ragged: dict[int | None, RaggedAttention] = {}

    def __call__(self, q: Tensor, k: Tensor, v: Tensor, window: int | None = None) -> Tensor:
        """q is [rows, heads, D]; k and v are contiguous [pages, page size, kv_heads, D]."""
        if runs_kernels(q):
            ways, twin = self.ways(q, k, v, window), partial(self.twin, q, k, v, window)
            return fastest(OP, self._shape(q, k, window), ways, twin)
        if cpu.runs_c(q) and q.shape[2] in (64, 128) and k.shape[1] == _C_PAGE:
            return self.in_c(q, k, v, window)
        if not k.is_cpu or k.dtype != torch.float32:
            return self.twin(q, k, v, window)
        if window not in self._ragged:
            self._ragged[window] = RaggedAttention(*self._by_row(), window, q.shape[1], k.shape)
        return self._ragged[window](q, k, v)

    def scoring(self, q: Tensor, k: Tensor, v: Tensor, window: int | None) -> tuple[Tensor, Tensor]:
        """The attention, and from the same read a float32 score for each entry of the table.

        A query gives a page the share of its attention that the page would get if it were read
        with only the sample's first page and latest keys. The score is the sum over the sample's
        queries. The page's true share would need a second pass, once the softmax's sum is known.
        """
        if not runs_kernels(q):
            return self.scoring_twin(q, k, v, window)

        def unscored() -> tuple[Tensor, Tensor]:  # a CUDA graph cannot hold the twin
            return self(q, k, v, window), self._no_scores()

        ways = self.scoring_ways(q, k, v, window)
        return fastest(SCORING_OP, self._shape(q, k, window), ways, unscored)

    def with_table(self, table: Tensor) -> PagedAttention:
        """The same rows and lengths on other pages."""
        other = copy.copy(self)
        other._table, other._ragged = table, {}
        return other

    def ways(
        self, q: Tensor, k: Tensor, v: Tensor, window: int | None
    ) -> dict[str, Callable[[], Tensor]]:
        found: dict[str, Callable[[], Tensor]] = {
            str(block): partial(self._on_triton, q, k, v, window, block)
            for block in self._blocks(q, k)
        }
        for flash in find_flash(q.device, q.dtype, q.shape[2]):
            if flash.paged and (flash.version == 3 or k.dtype == q.dtype):
                found[str(flash)] = partial(self._on_flash, q, k, v, window, flash)
        return found

    def scoring_ways(
        self, q: Tensor, k: Tensor, v: Tensor, window: int | None
    ) -> dict[str, Callable[[], tuple[Tensor, Tensor]]]:
        """FlashAttention is not among them, since it gives no scores."""

        def on_triton(block: KeyBlock) -> tuple[Tensor, Tensor]:
            scores = self._no_scores()
            return self._on_triton(q, k, v, window, block, scores), scores

        return {str(block): partial(on_triton, block) for block in self._blocks(q, k, True)}

    def twin(self, q: Tensor, k: Tensor, v: Tensor, window: int | None) -> Tensor:
        out = q.new_empty(q.shape)
        for _, rows, attended, _ in self._each_sample(q, k, v, window):
            out[rows] = attended
        return out

    def scoring_twin(
        self, q: Tensor, k: Tensor, v: Tensor, window: int | None
    ) -> tuple[Tensor, Tensor]:
        out, scores, page = q.new_empty(q.shape), self._no_scores(), k.shape[1]
        for sample, rows, attended, weights in self._each_sample(q, k, v, window):
            out[rows], length = attended, int(self._lengths[sample])
            latest = max(length - (REFERENCE_KEYS - page), page)
            shares = weights.unflatten(1, (-1, page)).sum(2)
            reference = shares[:, :1] + weights[:, latest:].sum(1, keepdim=True)
            scores[sample, : shares.shape[1]] = (shares / (shares + reference + 1e-37)).sum(0)
        return out, scores

    def in_c(self, q: Tensor, k: Tensor, v: Tensor, window: int | None) -> Tensor:
        (_, heads, dim), kv_heads, table = q.shape, k.shape[2], self._table
        assert q.stride()[1:] == (dim, 1) and q.stride(0) % dim == 0
        assert k.dtype == q.dtype and table.dtype == torch.int32
        out = q.new_empty(q.shape)
        cpu.call(
            *("paged_attention", q, q.stride(0), k, v, out, table, table.stride(0)),
            *(self._lengths, self._starts, window or 0, len(self._lengths)),
            *(heads, kv_heads, dim),
        )
        return out

    def _each_sample(
        self, q: Tensor, k: Tensor, v: Tensor, window: int | None
    ) -> Iterator[tuple[int, slice, Tensor, Tensor]]:
        """Each sample that has rows, with them, their attention in float32, and its weights.

        The weights are [rows * heads, the tokens of its pages].
        """
        _, page, kv_heads, dim = k.shape
        spans = zip(pairwise(self._starts.tolist()), self._lengths.tolist(), strict=True)
        for sample, ((first, last), length) in enumerate(spans):
            if first == last:
                continue
            pages = self._table[sample, : cdiv(length, page)]
            keys, values = (_gather(x, pages).float().transpose(0, 1) for x in (k, v))
            keys[:, length:] = values[:, length:] = 0  # the rest of the last page may hold NaN
            places = torch.arange(keys.shape[1], device=k.device)
            back = places[length + first - last : length, None] - places
            mask = torch.where((back >= 0) & (back < (window or length)), 0.0, -math.inf)
            # [kv_heads, heads of a group * rows, D]
            queries = q[first:last].float().transpose(0, 1).reshape(kv_heads, -1, dim)
            logits = (queries / math.sqrt(dim)) @ keys.mT
            weights = logits.view(-1, *mask.shape).add_(mask).softmax(2).view_as(logits)
            attended = (weights @ values).view(-1, last - first, dim).transpose(0, 1)
            yield sample, slice(first, last), attended, weights.flatten(0, 1)

    def _by_row(self) -> tuple[Tensor, Tensor]:
        """The table and the lengths, as if each row were a sample."""
        owners = torch.repeat_interleave(self._starts.diff())
        later = self._starts[1:][owners] - 1 - torch.arange(len(owners))
        return self._table[owners], self._lengths[owners] - later

    def _no_scores(self) -> Tensor:
        return self._table.new_zeros(self._table.shape, dtype=torch.float32)

    def _shape(self, q: Tensor, k: Tensor, window: int | None) -> Hashable:
        """The table's width tells a draft pass from a full one: another way may win there."""
        return q.shape, k.shape[2], q.dtype, k.dtype, self._most_rows, window, self._table.shape[1]

    def _blocks(self, q: Tensor, k: Tensor, scoring: bool = False) -> list[KeyBlock]:
        """Those worth trying whose registers hold all of a sample's queries for one key head."""
        if q.is_cpu:
            return [KeyBlock(64, 4, 3)]
        queries = q.shape[1] // k.shape[2] * self._most_rows
        keys = 64 if queries <= 32 or is_hopper(q.device) else 32
        warps = 4 if queries <= 64 else 8
        if scoring and queries > 32 and k.element_size() == 1 and not is_hopper(q.device):
            keys, warps = 16, 8  # the converted keys and the scores both need registers
        blocks = [KeyBlock(keys, warps, 3), KeyBlock(keys, warps, 5)]
        if queries <= 16 and q.shape[2] <= 128:
            blocks.append(KeyBlock(32, 2, 3))
        return blocks

    def _on_triton(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        window: int | None,
        block: KeyBlock,
        scores: Tensor | None = None,
    ) -> Tensor:
        few = len(self._lengths) <= _MOST_CHUNKED_SAMPLES
        chunks = self._chunks(len(q), k.shape[2]) if few else None
        layout = (self._table, self._lengths, self._starts, self._most_rows)
        return paged_attention_triton(q, k, v, *layout, window, block, chunks, scores)

    def _on_flash(
        self, q: Tensor, k: Tensor, v: Tensor, window: int | None, flash: Flash
    ) -> Tensor:
        # Version 3 splits each sample's keys by its length, up to this many ways, and holds a
        # float32 copy of the output for each way. Version 2 takes no hint.
        splits = max(1, min(4096 // len(q), 32) * (len(q) <= 512)) if flash.version == 3 else 0
        out: Tensor = flash.varlen(
            q if q.dtype == k.dtype else q.clamp(-448, 448).to(k.dtype),
            k,
            v,
            max_seqlen_q=self._most_rows,
            cu_seqlens_q=self._starts,
            max_seqlen_k=self._table.shape[1] * k.shape[1],
            seqused_k=self._lengths,
            block_table=self._table,
            causal=True,
            window_size=window_size(window),
            num_splits=splits,
        )
        return out.to(q.dtype)  # from FP8 it gives bfloat16


def _gather(cache: Tensor, pages: Tensor) -> Tensor:
    """[tokens, kv_heads, D]. As bytes, since torch cannot index every FP8 tensor."""
    return cache.view(torch.uint8).index_select(0, pages).view(cache.dtype).flatten(0, 1)

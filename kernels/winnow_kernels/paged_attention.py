"""The attention of a decode step: each sample's last few tokens, over keys that lie in pages.

A sample has one row, or several when it verifies a draft. Its cache is read once for all of them.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, cached_property, partial
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from winnow_kernels import cpu
from winnow_kernels._flash import Flash, find_flash, window_size
from winnow_kernels._paged import Chunks, KeyBlock, paged_attention_triton
from winnow_kernels._race import fastest
from winnow_kernels._ragged import RaggedAttention
from winnow_kernels._triton import cdiv, is_hopper
from winnow_kernels.switches import runs_kernels

OP = "paged attention"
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
            shape = (q.shape, k.shape[2], q.dtype, k.dtype, self._most_rows, window)
            return fastest(
                OP, shape, self.ways(q, k, v, window), lambda: self.twin(q, k, v, window)
            )
        if cpu.runs_c(q) and q.shape[2] in (64, 128) and k.shape[1] == _C_PAGE:
            return self.in_c(q, k, v, window)
        if not k.is_cpu or k.dtype != torch.float32:
            return self.twin(q, k, v, window)
        if window not in self._ragged:
            self._ragged[window] = RaggedAttention(*self._by_row, window, q.shape[1], k.shape)
        return self._ragged[window](q, k, v)

    def ways(
        self, q: Tensor, k: Tensor, v: Tensor, window: int | None
    ) -> dict[str, Callable[[], Tensor]]:
        blocks = _blocks(q.device, q.shape[1] // k.shape[2] * self._most_rows, q.shape[2])
        found: dict[str, Callable[[], Tensor]] = {
            str(block): partial(self._on_triton, q, k, v, window, block) for block in blocks
        }
        for flash in find_flash(q.device, q.dtype, q.shape[2]):
            if flash.paged and (flash.version == 3 or k.dtype == q.dtype):
                found[str(flash)] = partial(self._on_flash, q, k, v, window, flash)
        return found

    def twin(self, q: Tensor, k: Tensor, v: Tensor, window: int | None) -> Tensor:
        out, page = q.new_empty(q.shape), k.shape[1]
        spans = zip(pairwise(self._starts.tolist()), self._lengths.tolist(), strict=True)
        for sample, ((first, last), length) in enumerate(spans):
            if first < last:
                pages = self._table[sample, : cdiv(length, page)]
                keys, values = (_gather(x, pages)[:length].to(q.dtype) for x in (k, v))
                places = torch.arange(length, device=q.device)
                back = places[first - last :, None] - places
                query, keys, values = (x.transpose(0, 1) for x in (q[first:last], keys, values))
                visible = (back >= 0) & (back < (window or length))
                attended = scaled_dot_product_attention(
                    query, keys, values, visible, enable_gqa=True
                )
                out[first:last] = attended.transpose(0, 1)
        return out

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

    @cached_property
    def _by_row(self) -> tuple[Tensor, Tensor]:
        """The table and the lengths, as if each row were a sample."""
        owners = torch.repeat_interleave(self._starts.diff())
        later = self._starts[1:][owners] - 1 - torch.arange(len(owners))
        return self._table[owners], self._lengths[owners] - later

    def _on_triton(
        self, q: Tensor, k: Tensor, v: Tensor, window: int | None, block: KeyBlock
    ) -> Tensor:
        few = len(self._lengths) <= _MOST_CHUNKED_SAMPLES
        chunks = self._chunks(len(q), k.shape[2]) if few else None
        layout = (self._table, self._lengths, self._starts, self._most_rows)
        return paged_attention_triton(q, k, v, *layout, window, block, chunks)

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


def _blocks(device: torch.device, queries: int, dim: int) -> list[KeyBlock]:
    """Those worth trying whose registers hold so many queries of one key head."""
    if device.type == "cpu":
        return [KeyBlock(64, 4, 3)]
    keys = 64 if queries <= 32 or is_hopper(device) else 32
    narrow = queries <= 16 and dim <= 128
    return [KeyBlock(keys, 4, 3), KeyBlock(keys, 4, 5), *[KeyBlock(32, 2, 3)] * narrow]


def _gather(cache: Tensor, pages: Tensor) -> Tensor:
    """[tokens, kv_heads, D]. As bytes, since torch cannot index every FP8 tensor."""
    return cache.view(torch.uint8)[pages].view(cache.dtype).flatten(0, 1)

"""One query a row, over keys and values that lie in pages: the attention of a decode step."""

# Triton reads a kernel's annotations as its own types, so most arguments can have none.
# mypy: disable-error-code="no-untyped-def"

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from winnow_kernels._flash import Flash, find_flash, window_size
from winnow_kernels._ragged import RaggedAttention
from winnow_kernels._softmax import attend_block, load_heads
from winnow_kernels._triton import cdiv, jit, power_of_two, runs_kernels, tl


class PagedAttention:
    """One step's attention. What it works out for the first layer, it keeps for the others.

    `table` [rows, most pages] lists each row's pages, and `lengths` [rows] counts its keys, the
    query's own included. Both are int32.
    """

    def __init__(self, table: Tensor, lengths: Tensor) -> None:
        self._table, self._lengths = table, lengths
        self._prepared: dict[int | None, Callable[[Tensor, Tensor, Tensor], Tensor]] = {}

    def __call__(self, q: Tensor, k: Tensor, v: Tensor, window: int | None = None) -> Tensor:
        """q is [rows, heads, D]; k and v are contiguous [pages, page size, kv_heads, D]."""
        if window not in self._prepared:
            self._prepared[window] = self._prepare(q, k, window)
        return self._prepared[window](q, k, v)

    def _prepare(
        self, q: Tensor, k: Tensor, window: int | None
    ) -> Callable[[Tensor, Tensor, Tensor], Tensor]:
        table, lengths = self._table, self._lengths
        if (flash := find_flash(q.device, q.dtype, q.shape[2])) and flash.paged:
            return _with_flash(flash, table, lengths, window, k.shape[2])
        if not runs_kernels(q) and k.is_cpu and k.dtype == torch.float32:
            return RaggedAttention(table, lengths, window, q.shape[1], k.shape)
        attend = paged_attention_triton if runs_kernels(q) else paged_attention_torch
        return lambda q, k, v: attend(q, k, v, table, lengths, window)


def paged_attention_torch(
    q: Tensor, k: Tensor, v: Tensor, table: Tensor, lengths: Tensor, window: int | None
) -> Tensor:
    out = q.new_empty(q.shape)
    for row, length in enumerate(lengths.tolist()):
        pages = table[row, : cdiv(length, k.shape[1])]
        seen = slice(max(length - (window or length), 0), length)
        keys, values = (x[pages].flatten(0, 1)[seen].transpose(0, 1) for x in (k, v))
        query = q[row, :, None]
        out[row] = scaled_dot_product_attention(query, keys, values, enable_gqa=True)[:, 0]
    return out


def _with_flash(
    flash: Flash, table: Tensor, lengths: Tensor, window: int | None, kv_heads: int
) -> Callable[[Tensor, Tensor, Tensor], Tensor]:
    starts = torch.arange(len(table) + 1, dtype=torch.int32, device=table.device)
    # Split the keys only when the rows alone leave the card idle. Version 3's own guess assumes
    # one row as long as the table, and its buffers would take gigabytes. Version 2 takes no hint.
    splits = min(cdiv(256, len(table) * kv_heads), 32) if flash.version == 3 else 0

    def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        out: Tensor = flash.varlen(
            q,
            k,
            v,
            max_seqlen_q=1,
            cu_seqlens_q=starts,
            max_seqlen_k=table.shape[1] * k.shape[1],
            seqused_k=lengths,
            block_table=table,
            causal=True,
            window_size=window_size(window),
            num_splits=splits,
        )
        return out

    return attend


def paged_attention_triton(
    q: Tensor, k: Tensor, v: Tensor, table: Tensor, lengths: Tensor, window: int | None
) -> Tensor:
    (rows, heads, dim), (_, page, kv_heads, _) = q.shape, k.shape
    out, group = q.new_empty(q.shape), heads // kv_heads
    _paged_kernel[(kv_heads, rows)](
        *(q, k, v, out, table, lengths, q.stride(0), q.stride(1), table.stride(0)),
        WINDOW=window or 0,
        PAGE=page,
        KV_HEADS=kv_heads,
        GROUP=group,
        DIM=dim,
        BLOCK_G=max(power_of_two(group), 16),
        BLOCK_N=128 // q.element_size(),
        BLOCK_D=max(power_of_two(dim), 16),
        num_stages=2,
    )
    return out


@jit
def _paged_kernel(
    q,
    k,
    v,
    out,
    table,
    lengths,
    q_stride,
    q_head_stride,
    table_stride,
    WINDOW: tl.constexpr,
    PAGE: tl.constexpr,
    KV_HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    DIM: tl.constexpr,
    BLOCK_G: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_D: tl.constexpr,
):
    """A program takes all the query heads that share one key head, so keys are read once."""
    kv_head, row = tl.program_id(0), tl.program_id(1).to(tl.int64)
    real = tl.arange(0, BLOCK_G) < GROUP
    heads = kv_head * GROUP + tl.arange(0, BLOCK_G)
    queries = load_heads(q + row * q_stride + heads * q_head_stride, real, DIM, BLOCK_D)
    weighted = tl.zeros((BLOCK_G, BLOCK_D), tl.float32)
    total, peak = tl.zeros((BLOCK_G,), tl.float32), tl.full((BLOCK_G,), -1e30, tl.float32)

    length = tl.load(lengths + row)
    for start in range(tl.maximum(length - WINDOW, 0) if WINDOW else 0, length, BLOCK_N):
        tokens = start + tl.arange(0, BLOCK_N)
        seen = tokens < length
        pages = tl.load(table + row * table_stride + tokens // PAGE, seen, 0).to(tl.int64)
        places = ((pages * PAGE + tokens % PAGE) * KV_HEADS + kv_head) * DIM
        keys = load_heads(k + places, seen, DIM, BLOCK_D)
        values = load_heads(v + places, seen, DIM, BLOCK_D)
        weighted, total, peak = attend_block(
            queries, keys, values, seen[None, :], weighted, total, peak, DIM
        )

    dims = tl.arange(0, BLOCK_D)[None, :]
    out += (row * KV_HEADS * GROUP + heads[:, None]) * DIM + dims
    tl.store(out, weighted / total[:, None], real[:, None] & (dims < DIM))

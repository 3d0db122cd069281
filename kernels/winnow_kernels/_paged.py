"""Paged attention's Triton kernels. Few long samples are cut into chunks, to fill the GPU."""

# Triton reads a kernel's annotations as its own types, so most arguments can have none.
# mypy: disable-error-code="no-untyped-def"

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from winnow_kernels._softmax import add_block, load_heads, weigh_block
from winnow_kernels._triton import jit, power_of_two, tl

_PROGRAMS = 1056  # to aim for: eight for each multiprocessor of an H100
_CHUNK_STEP = 128  # a chunk is a multiple of this many keys, and so of any block
# A page's score compares it with a sample's first page and latest keys, this many keys in all.
REFERENCE_KEYS = 64


class KeyBlock(NamedTuple):
    keys: int
    warps: int
    stages: int

    def __str__(self) -> str:
        return f"triton {self.keys} keys, {self.stages} stages"


class Chunks(NamedTuple):
    """Every sample's keys, in chunks of one size. It is worked out on the device."""

    size: Tensor  # [] keys
    firsts: Tensor  # [samples + 1] each sample's first chunk
    samples: Tensor  # [most chunks] each chunk's sample; spare ones lie past the last sample's keys
    owners: Tensor  # [rows] each row's sample

    @classmethod
    def cut(cls, lengths: Tensor, starts: Tensor, rows: int, kv_heads: int) -> Chunks:
        wanted = max(1, _PROGRAMS // kv_heads if lengths.is_cuda else 2)
        size = (lengths.sum(dtype=torch.int32) // (wanted * _CHUNK_STEP) + 1) * _CHUNK_STEP
        ends = ((lengths + size - 1) // size).cumsum(0, dtype=torch.int32)
        counting = torch.arange(max(rows, len(lengths) + wanted), device=lengths.device)
        samples = torch.searchsorted(ends[:-1], counting[: len(lengths) + wanted], right=True)
        owners = torch.searchsorted(starts[1:], counting[:rows], right=True)
        return cls(size, pad(ends, (1, 0)), samples.int(), owners.int())


def paged_attention_triton(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    table: Tensor,
    lengths: Tensor,
    starts: Tensor,
    most_rows: int,
    window: int | None,
    block: KeyBlock,
    chunks: Chunks | None,
    scores: Tensor | None = None,
) -> Tensor:
    """Each page's score is added to `scores`, which has the shape of `table`."""
    (rows, heads, dim), (_, page, kv_heads, _) = q.shape, k.shape
    out, group = q.new_empty(q.shape), heads // kv_heads
    shape = {
        "KV_HEADS": kv_heads,
        "GROUP": group,
        "DIM": dim,
        # Eight warps share out the queries, sixteen each. With fewer, each would hold them all.
        "BLOCK_M": max(power_of_two(group * most_rows), 128 if block.warps == 8 else 16),
        "BLOCK_D": max(power_of_two(dim), 16),
    }
    programs = len(lengths if chunks is None else chunks.samples) * kv_heads
    parts = totals = None
    if chunks is not None:
        parts = q.new_empty(programs, group * most_rows, dim, dtype=torch.float32)
        totals = parts.new_empty(parts.shape[:2])
    _paged_kernel[(programs,)](
        *(q, k, v, out, scores, parts, totals, table, lengths, starts),
        *(chunks[:3] if chunks else (None, None, None)),
        *(q.stride(0), q.stride(1), table.stride(0), table.shape[1]),
        WINDOW=window or 0,
        PAGE=page,
        REFERENCE=REFERENCE_KEYS,
        MOST_ROWS=most_rows,
        BLOCK_N=max(block.keys * 2 // max(q.element_size(), 2), 16),
        num_warps=block.warps,
        num_stages=block.stages,
        **shape,
    )
    if chunks is not None:
        del shape["BLOCK_M"]
        _merge_kernel[(rows, heads)](
            parts,
            totals,
            out,
            starts,
            chunks.firsts,
            chunks.owners,
            most_rows,
            num_warps=1,
            **shape,
        )
    return out


@jit
def _places(table, tokens, length, kv_head, PAGE: tl.constexpr, KV_HEADS: tl.constexpr):
    """Of one head of these tokens. The last token stands in for later ones: loads need no mask."""
    held = tl.minimum(tokens, length - 1)
    pages = tl.load(table + held // PAGE).to(tl.int64)
    return (pages * PAGE + held % PAGE) * KV_HEADS + kv_head


@jit
def _visible(tokens, positions, end, WINDOW: tl.constexpr):
    """[positions, tokens]: which of the tokens before `end` each position attends to."""
    visible = tokens[None, :] <= tl.minimum(positions, end - 1)[:, None]
    if WINDOW:
        visible &= tokens[None, :] > positions[:, None] - WINDOW
    return visible


@jit
def _paged_kernel(
    q,
    k,
    v,
    out,
    scores,
    parts,
    totals,
    table,
    lengths,
    starts,
    chunk_size,
    first_chunks,
    chunk_samples,
    q_stride,
    q_head_stride,
    table_stride,
    table_width,
    WINDOW: tl.constexpr,
    PAGE: tl.constexpr,
    REFERENCE: tl.constexpr,
    MOST_ROWS: tl.constexpr,
    BLOCK_N: tl.constexpr,
    KV_HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    DIM: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_D: tl.constexpr,
):
    """A program takes all of a sample's rows, and all the query heads that share one key head."""
    sample, kv_head = tl.program_id(0) // KV_HEADS, tl.program_id(0) % KV_HEADS
    if parts is None:
        length = tl.load(lengths + sample)
        begin, end = 0, length
    else:
        chunk, size = sample, tl.load(chunk_size)
        sample = tl.load(chunk_samples + chunk)
        length = tl.load(lengths + sample)
        begin = (chunk - tl.load(first_chunks + sample)) * size
        end = tl.minimum(length, begin + size)
    if begin < length:
        first_row = tl.load(starts + sample)
        count = tl.load(starts + sample + 1) - first_row
        lanes = tl.arange(0, BLOCK_M)
        real = lanes < count * GROUP
        row, heads = (first_row + lanes // GROUP).to(tl.int64), kv_head * GROUP + lanes % GROUP
        queries = load_heads(q + row * q_stride + heads * q_head_stride, real, DIM, BLOCK_D)
        if k.dtype.element_ty == tl.float8e4nv:  # to float16 is one instruction, to bfloat16 three
            queries = queries.to(tl.float16)
        positions = tl.minimum(length - count + lanes // GROUP, length - 1)
        weighted = tl.zeros((BLOCK_M, BLOCK_D), tl.float32)
        total, peak = tl.zeros((BLOCK_M,), tl.float32), tl.full((BLOCK_M,), -1e30, tl.float32)

        table += sample.to(tl.int64) * table_stride
        low = tl.maximum(begin, length - count + 1 - WINDOW) if WINDOW else begin
        if scores is not None:
            low = low // PAGE * PAGE
            scores += sample.to(tl.int64) * table_width
            first = tl.arange(0, REFERENCE) < PAGE
            near = tl.arange(0, REFERENCE) + tl.where(first, 0, length - REFERENCE)
            near = tl.where(first | (near >= PAGE), near, length)  # no key counts twice
            near_places = _places(table, near, length, kv_head, PAGE, KV_HEADS) * DIM
            near_keys = load_heads(k + near_places, None, DIM, BLOCK_D).to(queries.dtype)
            seen = _visible(near, positions, length, WINDOW)
            shares, top = weigh_block(queries, near_keys, seen, peak, DIM)
            reference = tl.where(real, top + tl.log2(tl.sum(shares, 1)), float("inf"))

        for start in range(low, end, BLOCK_N):
            tokens = start + tl.arange(0, BLOCK_N)
            places = _places(table, tokens, length, kv_head, PAGE, KV_HEADS) * DIM
            keys = load_heads(k + places, None, DIM, BLOCK_D).to(queries.dtype)
            values = load_heads(v + places, None, DIM, BLOCK_D).to(queries.dtype)
            visible = _visible(tokens, positions, end, WINDOW)
            weights, higher = weigh_block(queries, keys, visible, peak, DIM)
            if scores is not None:
                odds = tl.sum(tl.reshape(weights, (BLOCK_M, BLOCK_N // PAGE, PAGE)), 2)
                odds *= tl.exp2(tl.minimum(higher - reference, 60.0))[:, None]
                pages = start // PAGE + tl.arange(0, BLOCK_N // PAGE)
                found = tl.sum(odds / (1 + odds), 0)
                tl.atomic_add(scores + pages, found, pages * PAGE < end, sem="relaxed")
            weighted, total, peak = add_block(weights, higher, values, weighted, total, peak)

        total = tl.maximum(total, 1e-30)  # a row may see none of a chunk's keys
        dims = tl.arange(0, BLOCK_D)[None, :]
        if parts is None:
            target = out + (row * KV_HEADS * GROUP + heads)[:, None] * DIM
        else:
            place = tl.program_id(0) * MOST_ROWS * GROUP + lanes
            tl.store(totals + place, peak + tl.log2(total), real)
            target = parts + place[:, None] * DIM
        tl.store(target + dims, weighted / total[:, None], real[:, None] & (dims < DIM))


@jit
def _merge_kernel(
    parts,
    totals,
    out,
    starts,
    first_chunks,
    owners,
    MOST_ROWS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    DIM: tl.constexpr,
    BLOCK_D: tl.constexpr,
):
    """One head of one row: the mean of its chunks' results, weighted by their softmax sums."""
    row, head = tl.program_id(0), tl.program_id(1)
    sample = tl.load(owners + row)
    lane = (row - tl.load(starts + sample)) * GROUP + head % GROUP
    end = tl.load(first_chunks + sample + 1)
    merged = tl.zeros((BLOCK_D,), tl.float32)
    total, peak = tl.zeros((), tl.float32), tl.full((), -1e30, tl.float32)
    for first in range(tl.load(first_chunks + sample), end, 16):
        chunks = first + tl.arange(0, 16)
        places = (chunks * KV_HEADS + head // GROUP) * MOST_ROWS * GROUP + lane
        logs = tl.load(totals + places, chunks < end, float("-inf"))
        higher = tl.maximum(peak, tl.max(logs))
        weights, fade = tl.exp2(logs - higher), tl.exp2(peak - higher)
        results = load_heads(parts + places * DIM, chunks < end, DIM, BLOCK_D)
        merged = merged * fade + tl.sum(weights[:, None] * results, 0)
        total, peak = total * fade + tl.sum(weights), higher
    dims = tl.arange(0, BLOCK_D)
    tl.store(out + (row * KV_HEADS * GROUP + head) * DIM + dims, merged / total, dims < DIM)

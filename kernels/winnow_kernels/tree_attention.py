"""Causal attention over a packed prefix tree. The kernel walks the tree, and copies no key."""

# Triton reads a kernel's annotations as its own types, so most arguments can have none.
# mypy: disable-error-code="no-untyped-def"

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from winnow_kernels._cascade import cascade_attention
from winnow_kernels._flash import find_flash
from winnow_kernels._race import fastest
from winnow_kernels._softmax import attend_block, load_heads
from winnow_kernels._tiles import Tile
from winnow_kernels._tree_flash import flash_on_copies, flash_on_pages
from winnow_kernels._triton import is_hopper, jit, power_of_two, tl
from winnow_kernels.switches import runs_kernels
from winnow_kernels.tree import TreeLayout, to_device

OP = "tree attention"


def tree_attention(
    q: Tensor, k: Tensor, v: Tensor, layout: TreeLayout, *, window: int | None = None
) -> Tensor:
    """q is [asking tokens, heads, D]; k and v are [tokens, kv_heads, D]. They may be views.

    With a window, a token sees that many keys, its own included.
    """
    if window is not None and window >= layout.run_keys.max(initial=0):
        window = None
    if runs_kernels(q):
        sizes = (power_of_two(len(q)), power_of_two(len(q) // len(layout.run_segments)))
        shape = (*sizes, q.shape[1:], k.shape[1], q.dtype, window)
        inputs = (q, k, v, layout, window)
        return fastest(OP, shape, ways(*inputs), partial(tree_attention_torch, *inputs))
    if q.is_cpu and window is None:
        return cascade_attention(q, k, v, layout)
    return tree_attention_torch(q, k, v, layout, window)


def ways(
    q: Tensor, k: Tensor, v: Tensor, layout: TreeLayout, window: int | None
) -> dict[str, Callable[[], Tensor]]:
    small = q.element_size() * q.shape[2] > 256
    tall = Tile(128, 64, 8, 3) if is_hopper(q.device) else Tile(128, 32, 8, 2)
    tiles = [Tile(32, 32, 4, 1)] if small else [Tile(64, 32, 4, 3), tall]
    inputs = (q, k, v, layout, window)
    found: dict[str, Callable[[], Tensor]]
    found = {str(tile): partial(tree_attention_triton, *inputs, tile) for tile in tiles}
    for flash in find_flash(q.device, q.dtype, q.shape[2]):
        if flash.version == 3:
            found[str(flash)] = partial(flash_on_pages, flash, *inputs)
        elif layout.run_keys.sum() <= 8 * len(k):  # or the copies would outweigh the batch
            found[str(flash)] = partial(flash_on_copies, flash, *inputs)
    return found


def tree_attention_torch(
    q: Tensor, k: Tensor, v: Tensor, layout: TreeLayout, window: int | None
) -> Tensor:
    out = q.new_empty(q.shape)
    for run, (segment, end) in enumerate(zip(layout.run_segments, layout.run_keys, strict=True)):
        first, last = layout.run_queries[run : run + 2]
        asking = np.arange(end - (last - first), end)
        seen = np.arange(0 if window is None else max(asking[0] - window + 1, 0), end)
        back = asking[:, None] - seen
        visible = torch.from_numpy((back >= 0) & (back < (window or end))).to(q.device)
        tokens = torch.from_numpy(layout.sequence(segment)[seen]).to(q.device)
        query, key, value = (x.transpose(0, 1)[None] for x in (q[first:last], k[tokens], v[tokens]))
        attended = scaled_dot_product_attention(query, key, value, visible, enable_gqa=True)
        out[first:last] = attended[0].transpose(0, 1)
    return out


def tree_attention_triton(
    q: Tensor, k: Tensor, v: Tensor, layout: TreeLayout, window: int | None, tile: Tile
) -> Tensor:
    (_, heads, dim), kv_heads = q.shape, k.shape[1]
    assert (
        q.stride()[1:] == k.stride()[1:] == v.stride()[1:] == (dim, 1) and k.stride() == v.stride()
    )
    blocks, segments = layout.plan(_plan, heads // kv_heads, tile.rows, q.device)
    out = q.new_empty(q.shape)
    _tree_kernel[(len(blocks), kv_heads)](
        *(q, k, v, out, blocks, segments, q.stride(0), k.stride(0)),
        WINDOW=window or 0,
        HEADS=heads,
        GROUP=heads // kv_heads,
        DIM=dim,
        BLOCK_D=max(power_of_two(dim), 16),
        **tile.options(),
    )
    return out


def _plan(
    layout: TreeLayout, group: int, block: int, device: torch.device
) -> tuple[Tensor, Tensor]:
    """What the kernel reads. A run has a row for each (query, head of the group), cut in blocks."""
    rows = np.diff(layout.run_queries) * group
    counts = -(-rows // block)
    runs = np.arange(len(rows)).repeat(counts)
    first_rows = (np.arange(len(runs)) - (counts.cumsum() - counts)[runs]) * block
    first_positions = layout.depths[layout.run_segments] + layout.run_offsets
    of_run = (rows, layout.run_queries, first_positions, layout.run_segments)
    blocks = np.stack([first_rows, *(column[runs] for column in of_run)], 1)
    segments = np.stack([layout.starts, layout.lengths, layout.depths, layout.parents], 1)
    return to_device(blocks, device), to_device(segments, device)


@jit
def _tree_kernel(
    q,
    k,
    v,
    out,
    blocks,
    segments,
    q_stride,
    kv_stride,
    WINDOW: tl.constexpr,
    HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    DIM: tl.constexpr,
    BLOCK_D: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
):
    block, kv_head = blocks + tl.program_id(0) * 5, tl.program_id(1)
    first_row, run_rows = tl.load(block), tl.load(block + 1)
    run_query, run_position, segment = tl.load(block + 2), tl.load(block + 3), tl.load(block + 4)
    row = tl.minimum(first_row + tl.arange(0, BLOCK_M), run_rows - 1)
    tokens, heads = (run_query + row // GROUP).to(tl.int64), kv_head * GROUP + row % GROUP
    positions = run_position + row // GROUP
    earliest = run_position + first_row // GROUP
    latest = run_position + (tl.minimum(first_row + BLOCK_M, run_rows) - 1) // GROUP

    queries = load_heads(q + tokens * q_stride + heads * DIM, None, DIM, BLOCK_D)
    weighted = tl.zeros((BLOCK_M, BLOCK_D), tl.float32)
    total, peak = tl.zeros((BLOCK_M,), tl.float32), tl.full((BLOCK_M,), -1e30, tl.float32)
    spread = tl.arange(0, BLOCK_N) * kv_stride  # in 32 bits, which spares registers
    while segment >= 0:  # up the tree: a softmax does not mind the order of its keys
        entry = segments + segment * 4
        start, length, depth = tl.load(entry).to(tl.int64), tl.load(entry + 1), tl.load(entry + 2)
        end = tl.minimum(length, latest - depth + 1)
        if WINDOW:
            edge = tl.maximum(earliest - WINDOW + 1 - depth, 0)
        else:  # whole blocks that every row sees need no mask
            edge = tl.minimum(length, earliest - depth + 1) // BLOCK_N * BLOCK_N
            for first in range(0, edge, BLOCK_N):
                place = (start + first) * kv_stride + kv_head * DIM
                keys = load_heads(k + place + spread, None, DIM, BLOCK_D)
                values = load_heads(v + place + spread, None, DIM, BLOCK_D)
                weighted, total, peak = attend_block(
                    queries, keys, values, None, weighted, total, peak, DIM
                )
        for first in range(edge, end, BLOCK_N):
            near = first + tl.arange(0, BLOCK_N)
            place = (start + first) * kv_stride + kv_head * DIM
            keys = load_heads(k + place + spread, near < end, DIM, BLOCK_D)
            values = load_heads(v + place + spread, near < end, DIM, BLOCK_D)
            visible = near[None, :] <= tl.minimum(positions - depth, end - 1)[:, None]
            if WINDOW:
                visible &= near[None, :] > (positions - depth - WINDOW)[:, None]
            weighted, total, peak = attend_block(
                queries, keys, values, visible, weighted, total, peak, DIM
            )
        segment = tl.load(entry + 3)

    dims = tl.arange(0, BLOCK_D)[None, :]
    real = (first_row + tl.arange(0, BLOCK_M) < run_rows)[:, None] & (dims < DIM)
    tl.store(out + (tokens * HEADS + heads)[:, None] * DIM + dims, weighted / total[:, None], real)

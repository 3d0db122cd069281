"""Tree attention on a CPU, with no masks and no copies of keys.

Each run attends to its own segment. Then all the queries below a shared segment attend to it in
one large call, and the parts are merged by their log-sum-exps.
"""

from __future__ import annotations

from collections import defaultdict
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from winnow_kernels.tree import Ints, TreeLayout

# The kernel behind scaled_dot_product_attention, which alone also gives the log-sum-exp.
_flash = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu


def cascade_attention(q: Tensor, k: Tensor, v: Tensor, layout: TreeLayout) -> Tensor:
    runs, shared = layout.plan(_plan)
    out = q.new_empty(q.shape, dtype=torch.float32)
    totals = out.new_empty(q.shape[:2])
    for asking, before, own in runs:
        out[asking], totals[asking] = attend(q[asking], k[own], v[own], causal=True)
        if before.start < before.stop:
            merge(out, totals, asking, *attend(q[asking], k[before], v[before]))
    for below, keys in shared:
        merge(out, totals, below, *attend(q[below], k[keys], v[keys]))
    return out.to(q.dtype)


def attend(q: Tensor, k: Tensor, v: Tensor, causal: bool = False) -> tuple[Tensor, Tensor]:
    """[queries, heads, D], and the log-sum-exp of the scores [queries, heads]."""
    out, total = _flash(*(x.transpose(0, 1)[None] for x in (q, k, v)), is_causal=causal)
    return out[0].transpose(0, 1), total[0].T


def merge(out: Tensor, totals: Tensor, rows: slice | Tensor, part: Tensor, total: Tensor) -> None:
    """Fold what `attend` gave for more keys into these rows of `out` and `totals`."""
    so_far = totals[rows]
    merged = out[rows].lerp_(part.float(), (total - so_far).sigmoid_()[..., None])
    if isinstance(rows, Tensor):  # a slice was merged in place
        out[rows] = merged
    totals[rows] = torch.logaddexp(so_far, total)


def as_index(rows: Ints) -> slice | Tensor:
    """Increasing rows; as a slice, which copies nothing, if they lie together."""
    first, last = int(rows[0]), int(rows[-1])
    return slice(first, last + 1) if last - first == len(rows) - 1 else torch.from_numpy(rows)


def _plan(
    layout: TreeLayout,
) -> tuple[list[tuple[slice, slice, slice]], list[tuple[slice | Tensor, slice]]]:
    """(queries, keys before them, their own keys) a run, and (queries, keys) a shared segment."""
    runs = []
    below = defaultdict(list)
    for (first, last), segment, offset in zip(
        pairwise(layout.run_queries.tolist()),
        layout.run_segments.tolist(),
        layout.run_offsets.tolist(),
        strict=True,
    ):
        start = int(layout.starts[segment])
        own = slice(start + offset, start + offset + last - first)
        runs.append((slice(first, last), slice(start, own.start), own))
        for ancestor in layout.ancestors(segment):
            below[ancestor].append(np.arange(first, last))
    shared: list[tuple[slice | Tensor, slice]] = []
    for segment, parts in below.items():
        start, length = int(layout.starts[segment]), int(layout.lengths[segment])
        if length:
            shared.append((as_index(np.concatenate(parts)), slice(start, start + length)))
    return runs, shared

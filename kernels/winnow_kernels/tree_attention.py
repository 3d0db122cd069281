"""Causal attention over a packed prefix tree."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from winnow_kernels._cascade import cascade_attention
from winnow_kernels.tree import TreeLayout


def tree_attention(
    q: Tensor, k: Tensor, v: Tensor, layout: TreeLayout, *, window: int | None = None
) -> Tensor:
    if window is not None and window >= layout.run_keys.max(initial=0):
        window = None
    if q.is_cpu and window is None:
        return cascade_attention(q, k, v, layout)
    return tree_attention_torch(q, k, v, layout, window)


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
        heads = (x.transpose(0, 1)[None] for x in (q[first:last], k[tokens], v[tokens]))
        attended = scaled_dot_product_attention(*heads, attn_mask=visible, enable_gqa=True)
        out[first:last] = attended[0].transpose(0, 1)
    return out

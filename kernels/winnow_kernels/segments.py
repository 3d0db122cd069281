"""Reductions over ragged segments: from the values of steps or tokens to a candidate's score.

Segment i is values[offsets[i] : offsets[i + 1]], and the offsets run from 0 to len(values).
"""

# Triton reads a kernel's annotations as its own types, so most arguments can have none.
# mypy: disable-error-code="no-untyped-def"

from __future__ import annotations

import math
from typing import Literal

import torch
from torch import Tensor

from winnow_kernels._triton import jit, tl
from winnow_kernels.switches import runs_triton

Reduction = Literal["min", "product", "mean", "last", "sum"]


def reduce_segments(values: Tensor, offsets: Tensor, how: Reduction) -> Tensor:
    """[segments] float32. An empty one gives NaN, or a sum of 0. NaN spreads."""
    run = reduce_segments_triton if runs_triton("segments", values) else reduce_segments_torch
    return run(values, offsets, how)


def reduce_segments_torch(values: Tensor, offsets: Tensor, how: Reduction) -> Tensor:
    lengths = offsets.diff().long()
    out = values.new_full(lengths.shape, 0.0 if how == "sum" else math.nan, dtype=torch.float64)
    if how == "last":
        out[lengths > 0] = values[offsets[1:][lengths > 0] - 1].double()
    else:
        name = {"min": "amin", "product": "prod"}.get(how, how)
        owners = torch.repeat_interleave(lengths)
        out.scatter_reduce_(0, owners, values.double(), name, include_self=False)
    return out.float()


def reduce_segments_triton(values: Tensor, offsets: Tensor, how: Reduction) -> Tensor:
    out = values.new_empty(len(offsets) - 1, dtype=torch.float32)
    _reduce_kernel[(len(out),)](
        values.contiguous(), offsets.contiguous(), out, how, 128, num_warps=1
    )
    return out


@jit
def _combine(a, b, HOW: tl.constexpr):
    if HOW == "min":
        both = _least(a, b)
    elif HOW == "product":
        both = a * b
    else:
        both = a + b
    return both


@jit
def _least(a, b):
    return tl.where((a < b) | (a != a), a, b)


@jit
def _times(a, b):
    return a * b


@jit
def _reduce_kernel(values, offsets, out, HOW: tl.constexpr, BLOCK: tl.constexpr):
    segment = tl.program_id(0)
    first, end = tl.load(offsets + segment), tl.load(offsets + segment + 1)
    if HOW == "last":
        result = tl.load(values + end - 1, end > first, 0.0).to(tl.float64)
    else:
        # In float64: a sum of thousands of log-probabilities would lose digits.
        neutral = float("inf") if HOW == "min" else 1.0 if HOW == "product" else 0.0
        lanes = tl.full((BLOCK,), neutral, tl.float64)
        for start in range(first, end, BLOCK):
            index = start + tl.arange(0, BLOCK)
            lanes = _combine(
                lanes, tl.load(values + index, index < end, neutral).to(tl.float64), HOW
            )
        if HOW == "min":
            result = tl.reduce(lanes, 0, _least)
        elif HOW == "product":
            result = tl.reduce(lanes, 0, _times)
        else:
            result = tl.sum(lanes) / (tl.maximum(end - first, 1) if HOW == "mean" else 1)
    tl.store(out + segment, tl.where(end > first, result, 0.0 if HOW == "sum" else float("nan")))

"""Reductions over ragged segments: step scores to candidates, candidates to a problem's best."""

from __future__ import annotations

import math
from typing import Literal

import torch
from torch import Tensor

Reduction = Literal["min", "product", "mean", "last", "sum"]


def reduce_segments(values: Tensor, offsets: Tensor, how: Reduction) -> Tensor:
    return reduce_segments_torch(values, offsets, how)


def best_of_segments(values: Tensor, offsets: Tensor) -> Tensor:
    return best_of_segments_torch(values, offsets)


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


def best_of_segments_torch(values: Tensor, offsets: Tensor) -> Tensor:
    lengths = offsets.diff().long()
    index = (~values.isnan()).nonzero()[:, 0]
    owners, known = torch.repeat_interleave(lengths)[index], values[index]
    most = values.new_full(lengths.shape, -math.inf).scatter_reduce_(0, owners, known, "amax")
    wins = known == most[owners]
    best = torch.full_like(lengths, -1)
    return best.scatter_reduce_(0, owners[wins], index[wins], "amin", include_self=False)

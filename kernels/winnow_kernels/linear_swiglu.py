"""The gate and up projections with SwiGLU in the product's epilogue."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import linear, silu

# Rows at a time on a CPU: the product is still in cache when the activation reads it.
_CPU_ROWS = 1024


def linear_swiglu(x: Tensor, weight: Tensor) -> Tensor:
    return linear_swiglu_torch(x, weight)


def linear_swiglu_torch(x: Tensor, weight: Tensor) -> Tensor:
    out = x.new_empty(len(x), len(weight) // 2)
    for rows, target in zip(x.split(_CPU_ROWS), out.split(_CPU_ROWS), strict=True):
        gate, up = linear(rows, weight).chunk(2, -1)
        torch.mul(silu(gate, inplace=True), up, out=target)
    return out

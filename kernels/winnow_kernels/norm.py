"""The residual add and the RMSNorm that follows it."""

from __future__ import annotations

import torch
from torch import Tensor

from winnow_kernels.fp8 import Quantized, quantize_torch


def add_rms_norm(
    x: Tensor, residual: Tensor | None, weight: Tensor, eps: float
) -> tuple[Tensor, Tensor]:
    return add_rms_norm_torch(x, residual, weight, eps)


def add_rms_norm_fp8(
    x: Tensor, residual: Tensor | None, weight: Tensor, eps: float
) -> tuple[Quantized, Tensor]:
    normed, total = add_rms_norm_torch(x, residual, weight, eps)
    return quantize_torch(normed), total


def add_rms_norm_torch(
    x: Tensor, residual: Tensor | None, weight: Tensor, eps: float
) -> tuple[Tensor, Tensor]:
    total = x if residual is None else x + residual
    # vector_norm reads the rows once and writes no squares.
    length = torch.linalg.vector_norm(total, dim=-1, keepdim=True, dtype=torch.float32)
    scale = length.square_().div_(total.shape[-1]).add_(eps).rsqrt_()
    return (total * scale).mul_(weight).to(x.dtype), total

"""The residual add and the RMSNorm that follows it, in one pass, with FP8 output if asked."""

# Triton reads a kernel's annotations as its own types, so most arguments can have none.
# mypy: disable-error-code="no-untyped-def"

from __future__ import annotations

import torch
from torch import Tensor

from winnow_kernels import cpu
from winnow_kernels._triton import jit, power_of_two, tl, warps_for
from winnow_kernels.fp8 import Quantized, quantize_torch, scale_for, to_fp8
from winnow_kernels.switches import runs_triton


def add_rms_norm(
    x: Tensor, residual: Tensor | None, weight: Tensor, eps: float
) -> tuple[Tensor, Tensor]:
    """The normed sum, and the sum: both [rows, width]. With no residual, the sum is x."""
    if runs_triton("norm", x):
        return add_rms_norm_triton(x, residual, weight, eps)
    return (add_rms_norm_c if cpu.runs_c(x) else add_rms_norm_torch)(x, residual, weight, eps)


def add_rms_norm_fp8(
    x: Tensor, residual: Tensor | None, weight: Tensor, eps: float
) -> tuple[Quantized, Tensor]:
    run = add_rms_norm_fp8_triton if runs_triton("norm to FP8", x) else add_rms_norm_fp8_torch
    return run(x, residual, weight, eps)


def add_rms_norm_torch(
    x: Tensor, residual: Tensor | None, weight: Tensor, eps: float
) -> tuple[Tensor, Tensor]:
    total = x if residual is None else x + residual
    return rms_norm_torch(total, weight, eps).to(x.dtype), total


def add_rms_norm_fp8_torch(
    x: Tensor, residual: Tensor | None, weight: Tensor, eps: float
) -> tuple[Quantized, Tensor]:
    total = x if residual is None else x + residual
    return quantize_torch(rms_norm_torch(total, weight, eps)), total


def rms_norm_torch(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    """In float32, over the last dimension."""
    # vector_norm reads the rows once and writes no squares.
    length = torch.linalg.vector_norm(x, dim=-1, keepdim=True, dtype=torch.float32)
    scale: Tensor = length.square_().div_(x.shape[-1]).add_(eps).rsqrt_()
    return (x * scale).mul_(weight)


def add_rms_norm_c(
    x: Tensor, residual: Tensor | None, weight: Tensor, eps: float
) -> tuple[Tensor, Tensor]:
    x, residual = x.contiguous(), None if residual is None else residual.contiguous()
    out, total = torch.empty_like(x), x if residual is None else torch.empty_like(x)
    cpu.call("add_rms_norm", x, residual, weight, total, out, *x.shape, float(eps))
    return out, total


def add_rms_norm_triton(
    x: Tensor, residual: Tensor | None, weight: Tensor, eps: float
) -> tuple[Tensor, Tensor]:
    out = x.new_empty(x.shape)
    return out, _launch(x, residual, weight, eps, out, None)


def add_rms_norm_fp8_triton(
    x: Tensor, residual: Tensor | None, weight: Tensor, eps: float
) -> tuple[Quantized, Tensor]:
    out = Quantized.empty(len(x), x.shape[1], x.device)
    return out, _launch(x, residual, weight, eps, *out)


def _launch(
    x: Tensor,
    residual: Tensor | None,
    weight: Tensor,
    eps: float,
    out: Tensor,
    scales: Tensor | None,
) -> Tensor:
    (rows, width), block = x.shape, power_of_two(x.shape[1])
    total = x if residual is None else x.new_empty(x.shape)
    inputs = (x.contiguous(), None if residual is None else residual.contiguous(), weight, eps)
    _norm_kernel[(rows,)](*inputs, total, out, scales, width, block, num_warps=warps_for(block))
    return total


@jit
def _norm_kernel(
    x, residual, weight, eps, total, out, scales, WIDTH: tl.constexpr, BLOCK: tl.constexpr
):
    row, columns = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    places, real = row * WIDTH + columns, columns < WIDTH
    values = tl.load(x + places, real, 0.0).to(tl.float32)
    if residual is not None:
        # Norm the sum as it is stored, rounded, as the model did in training.
        rounded = (values + tl.load(residual + places, real, 0.0)).to(total.dtype.element_ty)
        tl.store(total + places, rounded, real)
        values = rounded.to(tl.float32)
    normed = values * tl.rsqrt(tl.sum(values * values) / WIDTH + eps)
    normed *= tl.load(weight + columns, real, 0.0).to(tl.float32)
    if scales is None:
        tl.store(out + places, normed, real)
    else:
        scale = scale_for(tl.max(tl.abs(normed)))
        tl.store(out + places, to_fp8(normed, scale), real)
        tl.store(scales + row, scale)

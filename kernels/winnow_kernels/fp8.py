"""FP8 (e4m3) with one scale a row, and the matrix product of two such operands."""

# Triton reads a kernel's annotations as its own types, so most arguments can have none.
# mypy: disable-error-code="no-untyped-def"

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from winnow_kernels._triton import cdiv, jit, power_of_two, tl, warps_for
from winnow_kernels.switches import is_on, runs_triton


class Quantized(NamedTuple):
    values: Tensor  # [rows, width], e4m3
    scales: Tensor  # [rows, 1], float32

    @classmethod
    def empty(cls, rows: int, width: int, device: torch.device) -> Quantized:
        values = torch.empty(rows, width, dtype=torch.float8_e4m3fn, device=device)
        # Torch's product may read the scales of a whole tile of rows, past the last.
        scales = torch.empty(cdiv(rows, 256) * 256, 1, dtype=torch.float32, device=device)
        return cls(values, scales[:rows])

    def dequantize(self) -> Tensor:
        return self.values.float().mul_(self.scales)


def supports_fp8(device: torch.device | str) -> bool:
    """GPUs have FP8 from Ada on. A CPU emulates it, with the same rounding and no gain."""
    device = torch.device(device)
    return device.type != "cuda" or _multiplies_fp8(device)


@cache
def _multiplies_fp8(device: torch.device) -> bool:
    """Some builds of torch lack scales by row on GPUs that have FP8."""
    if torch.cuda.get_device_capability(device) < (8, 9):
        return False
    ones = quantize_torch(torch.ones(64, 64, device=device))
    try:
        fp8_linear_cublas(ones, ones, None, torch.bfloat16)
    except RuntimeError:
        return False
    return True


def fp8_linear(x: Quantized, weight: Quantized, bias: Tensor | None, dtype: torch.dtype) -> Tensor:
    """x @ weight.T + bias"""
    aligned = len(x.values) and all(size % 16 == 0 for size in weight.values.shape)
    native = x.values.is_cuda and aligned and is_on("FP8 product", "cuBLAS")
    return (fp8_linear_cublas if native else fp8_linear_torch)(x, weight, bias, dtype)


def fp8_linear_cublas(
    x: Quantized, weight: Quantized, bias: Tensor | None, dtype: torch.dtype
) -> Tensor:
    return torch._scaled_mm(
        x.values,
        weight.values.T,
        scale_a=x.scales,
        scale_b=weight.scales.view(1, -1),
        bias=None if bias is None else bias.bfloat16(),
        out_dtype=torch.bfloat16,  # the one type that every version gives for scales by row
        use_fast_accum=True,
    ).to(dtype)


def fp8_linear_torch(
    x: Quantized, weight: Quantized, bias: Tensor | None, dtype: torch.dtype
) -> Tensor:
    out = x.dequantize() @ weight.dequantize().T
    return (out if bias is None else out + bias).to(dtype)


def quantize(x: Tensor) -> Quantized:
    """Scale each row so that its largest value is e4m3's, 448."""
    return (quantize_triton if runs_triton("quantise to FP8", x) else quantize_torch)(x)


def quantize_torch(x: Tensor) -> Quantized:
    x = x.float()
    scales = (x.abs().amax(-1, keepdim=True) / 448).clamp_(min=1e-12)
    return Quantized((x / scales).clamp_(-448, 448).to(torch.float8_e4m3fn), scales)


def quantize_triton(x: Tensor) -> Quantized:
    rows, width = x.shape
    out, block = Quantized.empty(rows, width, x.device), power_of_two(width)
    _quantize_kernel[(rows,)](x.contiguous(), *out, width, block, num_warps=warps_for(block))
    return out


@jit
def scale_for(largest):
    return tl.maximum(largest / 448.0, 1e-12)  # a row of zeros must not divide by zero


@jit
def to_fp8(x, scale):
    """The GPU's conversion saturates, so nothing needs clamping."""
    return (x * (1 / scale)).to(tl.float8e4nv)


@jit
def _quantize_kernel(x, values, scales, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    row, columns = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    exact = tl.load(x + row * WIDTH + columns, columns < WIDTH, 0.0).to(tl.float32)
    scale = scale_for(tl.max(tl.abs(exact)))
    tl.store(values + row * WIDTH + columns, to_fp8(exact, scale), columns < WIDTH)
    tl.store(scales + row, scale)

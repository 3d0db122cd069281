"""FP8 (e4m3) with one scale a row, and the matrix product of two such operands."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

_LARGEST = 448.0
_LEAST_SCALE = 1e-12  # a row of zeros must not divide by zero


class Quantized(NamedTuple):
    values: Tensor  # [rows, width], e4m3
    scales: Tensor  # [rows, 1], float32

    def dequantize(self) -> Tensor:
        return self.values.float() * self.scales


def supports_fp8(device: torch.device | str) -> bool:
    """Cards have FP8 from Ada on. A CPU emulates it, with the same rounding and no gain."""
    device = torch.device(device)
    return device.type != "cuda" or torch.cuda.get_device_capability(device) >= (8, 9)


def quantize(x: Tensor) -> Quantized:
    return quantize_torch(x)


def quantize_torch(x: Tensor) -> Quantized:
    x = x.float()
    scales = (x.abs().amax(-1, keepdim=True) / _LARGEST).clamp_(min=_LEAST_SCALE)
    return Quantized((x / scales).clamp_(-_LARGEST, _LARGEST).to(torch.float8_e4m3fn), scales)


def fp8_linear(x: Quantized, weight: Quantized, bias: Tensor | None, dtype: torch.dtype) -> Tensor:
    out = x.dequantize() @ weight.dequantize().T
    return (out if bias is None else out + bias).to(dtype)

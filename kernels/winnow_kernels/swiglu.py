"""SwiGLU: silu(gate) * up."""

from __future__ import annotations

from torch import Tensor
from torch.nn.functional import silu

from winnow_kernels.fp8 import Quantized, quantize_torch


def swiglu(gate_up: Tensor) -> Tensor:
    return swiglu_torch(gate_up)


def swiglu_fp8(gate_up: Tensor) -> Quantized:
    return quantize_torch(swiglu_torch(gate_up))


def swiglu_torch(gate_up: Tensor) -> Tensor:
    gate, up = gate_up.chunk(2, -1)
    return silu(gate).mul_(up)

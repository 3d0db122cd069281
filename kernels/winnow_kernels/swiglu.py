"""SwiGLU, silu(gate) * up, with FP8 output if asked."""

# Triton reads a kernel's annotations as its own types, so most arguments can have none.
# mypy: disable-error-code="no-untyped-def"

from __future__ import annotations

from torch import Tensor
from torch.nn.functional import silu

from winnow_kernels import cpu
from winnow_kernels._triton import cdiv, jit, power_of_two, tl, warps_for
from winnow_kernels.fp8 import Quantized, quantize_torch, scale_for, to_fp8
from winnow_kernels.switches import runs_triton


def swiglu(gate_up: Tensor) -> Tensor:
    """[rows, 2 * width], the gate first -> [rows, width]"""
    if runs_triton("SwiGLU", gate_up):
        return swiglu_triton(gate_up)
    return (swiglu_c if cpu.runs_c(gate_up) else swiglu_torch)(gate_up)


def swiglu_fp8(gate_up: Tensor) -> Quantized:
    run = swiglu_fp8_triton if runs_triton("SwiGLU to FP8", gate_up) else swiglu_fp8_torch
    return run(gate_up)


def swiglu_torch(gate_up: Tensor) -> Tensor:
    gate, up = gate_up.chunk(2, -1)
    return silu(gate).mul_(up)


def swiglu_fp8_torch(gate_up: Tensor) -> Quantized:
    return quantize_torch(swiglu_torch(gate_up.float()))


def swiglu_c(gate_up: Tensor) -> Tensor:
    out = gate_up.new_empty(len(gate_up), gate_up.shape[1] // 2)
    cpu.call("swiglu", gate_up.contiguous(), out, *out.shape)
    return out


def swiglu_triton(gate_up: Tensor) -> Tensor:
    rows, width = len(gate_up), gate_up.shape[1] // 2
    out = gate_up.new_empty(rows, width)
    _swiglu_kernel[(rows * cdiv(width, 1024),)](gate_up.contiguous(), out, width, 1024)
    return out


def swiglu_fp8_triton(gate_up: Tensor) -> Quantized:
    rows, width = len(gate_up), gate_up.shape[1] // 2
    out = Quantized.empty(rows, width, gate_up.device)
    # The scale needs the whole row in registers. Two blocks fit it closely: 8,960 in 8,192 + 1,024.
    head = max(power_of_two(width) // 2, 1)
    tail = power_of_two(width - head)
    _swiglu_fp8_kernel[(rows,)](
        gate_up.contiguous(), *out, width, head, tail, num_warps=warps_for(head)
    )
    return out


@jit
def activate(gate, up):
    return gate * tl.sigmoid(gate) * up


@jit
def _load_activated(row, columns, WIDTH: tl.constexpr):
    gate = tl.load(row + columns, columns < WIDTH, 0.0).to(tl.float32)
    return activate(gate, tl.load(row + WIDTH + columns, columns < WIDTH, 0.0).to(tl.float32))


@jit
def _swiglu_kernel(gate_up, out, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    blocks = (WIDTH + BLOCK - 1) // BLOCK
    row = (tl.program_id(0) // blocks).to(tl.int64)
    columns = tl.program_id(0) % blocks * BLOCK + tl.arange(0, BLOCK)
    activated = _load_activated(gate_up + row * 2 * WIDTH, columns, WIDTH)
    tl.store(out + row * WIDTH + columns, activated, columns < WIDTH)


@jit
def _swiglu_fp8_kernel(
    gate_up, values, scales, WIDTH: tl.constexpr, HEAD: tl.constexpr, TAIL: tl.constexpr
):
    row = tl.program_id(0).to(tl.int64)
    first, last = tl.arange(0, HEAD), HEAD + tl.arange(0, TAIL)
    head = _load_activated(gate_up + row * 2 * WIDTH, first, WIDTH)
    tail = _load_activated(gate_up + row * 2 * WIDTH, last, WIDTH)
    scale = scale_for(tl.maximum(tl.max(tl.abs(head)), tl.max(tl.abs(tail))))
    tl.store(values + row * WIDTH + first, to_fp8(head, scale))
    tl.store(values + row * WIDTH + last, to_fp8(tail, scale), last < WIDTH)
    tl.store(scales + row, scale)

"""The logits of a few labels, in float32, from those rows of the head alone."""

# Triton reads a kernel's annotations as its own types, so most arguments can have none.
# mypy: disable-error-code="no-untyped-def"

from __future__ import annotations

import torch
from torch import Tensor

from winnow_kernels._triton import jit, power_of_two, tl
from winnow_kernels.switches import runs_triton


def label_logits(hidden: Tensor, weight: Tensor, labels: Tensor) -> Tensor:
    """[rows, labels]. `labels` is [labels], or [rows, labels] for each row to have its own."""
    run = label_logits_triton if runs_triton("label head", hidden) else label_logits_torch
    return run(hidden, weight, labels)


def label_logits_torch(hidden: Tensor, weight: Tensor, labels: Tensor) -> Tensor:
    if labels.dim() == 1:
        return hidden.float() @ weight[labels].float().T
    return (hidden.float()[:, None] * weight[labels].float()).sum(-1)


def label_logits_triton(hidden: Tensor, weight: Tensor, labels: Tensor) -> Tensor:
    (rows, width), count = hidden.shape, labels.shape[-1]
    out = hidden.new_empty(rows, count, dtype=torch.float32)
    inputs = (hidden.contiguous(), weight.contiguous(), labels.contiguous())
    _label_kernel[(rows, count)](*inputs, out, labels.dim() == 2, width, power_of_two(width))
    return out


@jit
def _label_kernel(
    hidden, weight, labels, out, BY_ROW: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr
):
    row, columns = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    place = row * tl.num_programs(1) + tl.program_id(1)
    label = tl.load(labels + (place if BY_ROW else tl.program_id(1))).to(tl.int64)
    x = tl.load(hidden + row * WIDTH + columns, columns < WIDTH, 0.0).to(tl.float32)
    w = tl.load(weight + label * WIDTH + columns, columns < WIDTH, 0.0).to(tl.float32)
    tl.store(out + place, tl.sum(x * w))

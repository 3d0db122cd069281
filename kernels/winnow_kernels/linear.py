"""A matrix product whose weight can be laid out beforehand, for a CPU's small batches.

The usual product rearranges the weight on every call, which for a few rows is half of its time.
"""

import torch
from torch import Tensor


def prepack(weight: Tensor) -> Tensor:
    """The weight in oneDNN's layout, where that helps. Only `linear` can read the result."""
    x86 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    if (
        weight.is_cpu
        and weight.dtype == torch.float32
        and x86
        and torch.backends.mkldnn.is_available()
    ):
        weight = torch.ops.mkldnn._reorder_linear_weight(weight, 64)
    return weight


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if not weight.is_mkldnn:
        return torch.nn.functional.linear(x, weight, bias)
    out: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return out

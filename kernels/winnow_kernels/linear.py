"""A matrix product whose weight can be laid out beforehand, on a CPU.

For a few rows, the time goes to reading the weight. Most checkpoints are stored in bfloat16, and
their weights can stay so with no change to the result, which halves that time.
"""

import torch
from torch import Tensor

from winnow_kernels import cpu

_PANELS = torch.int16  # the type of a weight in the layout of cpu.c


def prepack(weight: Tensor, few_rows: bool = True) -> Tensor:
    """The weight in the layout that suits this machine. Only `linear` can read the result."""
    if not weight.is_cpu or not (weight.dtype == torch.float32 or _multiplies_bfloat16(weight)):
        return weight
    if cpu.runs_c(weight) and (lanes := cpu.constant("lanes")) >= 8:
        outputs, halved = cpu.constant("panel_outputs"), weight.bfloat16()
        if len(weight) % outputs == 0 and halved.float().equal(weight):
            panels = halved.view(-1, outputs // (2 * lanes), 2, lanes, weight.shape[1])
            return panels.permute(0, 4, 1, 3, 2).reshape(weight.shape).view(_PANELS)
    vectors = torch.backends.cpu.get_cpu_capability()
    if few_rows and vectors in ("AVX2", "AVX512") and torch.backends.mkldnn.is_available():
        # The usual product rearranges the weight on every call. This layout slows a long prefill.
        weight = torch.ops.mkldnn._reorder_linear_weight(weight, 64)
    return weight


def _multiplies_bfloat16(weight: Tensor) -> bool:
    if weight.dtype != torch.bfloat16 or not torch.backends.mkldnn.is_available():
        return False
    return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if weight.dtype == _PANELS:
        assert x.dtype == torch.float32 and x.shape[1:] == weight.shape[1:]
        out = x.new_empty(len(x), len(weight))
        cpu.call("linear", x.contiguous(), weight, out, *x.shape, len(weight))
        return out if bias is None else out.add_(bias)
    if not weight.is_mkldnn:
        return torch.nn.functional.linear(x, weight, bias)
    packed: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return packed

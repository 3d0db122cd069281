"""A layer's linear projections, in the model's own type or in FP8."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from winnow.model.weights import Weights
from winnow_kernels.fp8 import Quantized, fp8_linear, quantize
from winnow_kernels.linear import linear, prepack


class WeightFormat(NamedTuple):
    fp8: bool  # use the checkpoint's own FP8 values, where their scales suit our product
    rounds: bool  # round every other weight to FP8 too, as --quantization asks
    few_rows: bool  # lay the weights out for a few rows at a time, which slows a long prefill


class Projections:
    """Projections of one input, stacked into one matrix. `order` rearranges their outputs."""

    def __init__(
        self,
        weights: Weights,
        outputs: Mapping[str, int],
        inputs: int,
        wanted: WeightFormat,
        order: Tensor | None = None,
    ) -> None:
        def stacked(parts: list[Tensor]) -> Tensor:
            return torch.cat(parts) if order is None else torch.cat(parts)[order]

        shapes = {f"{name}.weight": (size, inputs) for name, size in outputs.items()}
        stored = [weights.read_fp8(n, *shape) for n, shape in shapes.items()] if wanted.fp8 else []
        self.weight: Tensor | Quantized
        if (own := list(filter(None, stored))) and len(own) == len(shapes):
            self.weight = Quantized.empty(sum(outputs.values()), inputs, own[0].values.device)
            # As bytes, since torch cannot index every FP8 tensor.
            values = stacked([part.values.view(torch.uint8) for part in own])
            self.weight.values.view(torch.uint8).copy_(values)
            self.weight.scales.copy_(stacked([part.scales for part in own]))
        else:
            matrix = stacked([weights.read(name, *shape) for name, shape in shapes.items()])
            self.weight = quantize(matrix) if wanted.rounds else prepack(matrix, wanted.few_rows)
        self.in_fp8, self._dtype = isinstance(self.weight, Quantized), weights.dtype
        self.bias = None
        if any(f"{name}.bias" in weights for name in outputs):
            self.bias = stacked([weights.read(f"{n}.bias", size) for n, size in outputs.items()])

    def __call__(self, x: Tensor | Quantized) -> Tensor:
        if isinstance(self.weight, Quantized):
            quantized = x if isinstance(x, Quantized) else quantize(x)
            return fp8_linear(quantized, self.weight, self.bias, self._dtype)
        assert isinstance(x, Tensor)
        return linear(x, self.weight, self.bias)

"""A reward model's head, built from its tensors alone."""

import torch
from torch import Tensor
from torch.nn import functional

from winnow.errors import InputError
from winnow.model.weights import Weights
from winnow.scoring.plan import ScorerSpec
from winnow_kernels.label_head import label_logits

HEAD_LAYERS = {"two-layer": ("score.0", "score.2"), "v_head": ("v_head.summary",)}


class RewardHead:
    """One linear layer, or two with a ReLU between them."""

    def __init__(self, plan: ScorerSpec, device: torch.device, dtype: torch.dtype) -> None:
        weights = Weights(plan.folder, device, dtype)
        *self._inner, (self._weight, self._bias) = [
            (
                weights.read(f"{name}.weight"),
                weights.read(f"{name}.bias") if f"{name}.bias" in weights else None,
            )
            for name in HEAD_LAYERS.get(plan.head, ("score",))
        ]
        if len(self._weight) > 2:
            raise InputError(f"{plan.folder} gives {len(self._weight)} values, not one reward")
        self._outputs = torch.arange(len(self._weight), device=device)

    def __call__(self, hidden: Tensor) -> Tensor:
        for weight, bias in self._inner:
            hidden = functional.linear(hidden, weight, bias).relu_()
        logits = label_logits(hidden, self._weight, self._outputs)
        return logits if self._bias is None else logits + self._bias

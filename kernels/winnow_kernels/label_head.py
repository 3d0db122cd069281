"""The logits of a few labels, from those rows of the head alone."""

from __future__ import annotations

from torch import Tensor


def label_logits(hidden: Tensor, weight: Tensor, labels: Tensor) -> Tensor:
    return label_logits_torch(hidden, weight, labels)


def label_logits_torch(hidden: Tensor, weight: Tensor, labels: Tensor) -> Tensor:
    return hidden.float() @ weight[labels].float().T

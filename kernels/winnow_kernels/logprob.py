"""Log-probabilities of given tokens, without the rows x vocabulary logits."""

from __future__ import annotations

import torch
from torch import Tensor

_TWIN_ROWS = 1024
_TWIN_WORDS = 2048


def token_logprobs(hidden: Tensor, weight: Tensor, targets: Tensor) -> Tensor:
    return token_logprobs_torch(hidden, weight, targets)


def token_logprobs_torch(hidden: Tensor, weight: Tensor, targets: Tensor) -> Tensor:
    columns = targets if targets.dim() == 2 else targets[:, None]
    out = []
    for rows, wanted in zip(hidden.split(_TWIN_ROWS), columns.split(_TWIN_ROWS), strict=True):
        rows = rows.float()
        parts = [(rows @ words.float().T).logsumexp(-1) for words in weight.split(_TWIN_WORDS)]
        logits = (weight[wanted].float() * rows[:, None]).sum(-1)
        out.append(logits - torch.stack(parts, -1).logsumexp(-1, keepdim=True))
    return torch.cat(out).view(targets.shape)

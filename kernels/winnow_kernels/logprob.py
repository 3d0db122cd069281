"""Log-probabilities of given tokens, without the rows x vocabulary logits.

Each tile of the projection is reduced to its log-sum-exp while still in registers.
"""

# Triton reads a kernel's annotations as its own types, so most arguments can have none.
# mypy: disable-error-code="no-untyped-def"

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from winnow_kernels._race import fastest
from winnow_kernels._tiles import Tile, multiply_tile, place_tile, tiles_for
from winnow_kernels._triton import cdiv, jit, power_of_two, runs_kernels, tl
from winnow_kernels.label_head import label_logits_torch, label_logits_triton

_TWIN_ROWS = 1024
_TWIN_WORDS = 2048


def token_logprobs(hidden: Tensor, weight: Tensor, targets: Tensor) -> Tensor:
    """log_softmax(hidden @ weight.T) at `targets`, [rows] or [rows, several]; float32."""
    columns = targets if targets.dim() == 2 else targets[:, None]
    if not runs_kernels(hidden) or hidden.dtype == torch.float32:
        return token_logprobs_torch(hidden, weight, columns).view(targets.shape)
    shape = ("token_logprobs", power_of_two(len(hidden)), weight.shape, hidden.dtype)
    return fastest(shape, ways(hidden, weight, columns)).view(targets.shape)


def ways(hidden: Tensor, weight: Tensor, targets: Tensor) -> dict[str, Callable[[], Tensor]]:
    run = partial(token_logprobs_triton, hidden, weight, targets)
    return {str(tile): partial(run, tile) for tile in tiles_for(len(hidden))}


def token_logprobs_torch(hidden: Tensor, weight: Tensor, targets: Tensor) -> Tensor:
    out = []
    for rows, wanted in zip(hidden.split(_TWIN_ROWS), targets.split(_TWIN_ROWS), strict=True):
        rows = rows.float()
        parts = [(rows @ words.float().T).logsumexp(-1) for words in weight.split(_TWIN_WORDS)]
        totals = torch.stack(parts, -1).logsumexp(-1, keepdim=True)
        out.append(label_logits_torch(rows, weight, wanted) - totals)
    return torch.cat(out)


def token_logprobs_triton(hidden: Tensor, weight: Tensor, targets: Tensor, tile: Tile) -> Tensor:
    rows, (words, width) = len(hidden), weight.shape
    parts = hidden.new_empty(cdiv(words, tile.columns), rows, dtype=torch.float32)
    _totals_kernel[tile.grid(rows, words)](
        hidden.contiguous(), weight.contiguous(), parts, rows, words, width, **tile.options()
    )
    return label_logits_triton(hidden, weight, targets) - parts.logsumexp(0)[:, None]


@jit
def _totals_kernel(
    hidden,
    weight,
    parts,
    rows,
    WORDS: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
):
    blocks = (WORDS + BLOCK_N - 1) // BLOCK_N
    down, across = place_tile(tl.program_id(0), tl.cdiv(rows, BLOCK_M), blocks)
    row, words = down * BLOCK_M + tl.arange(0, BLOCK_M), across * BLOCK_N + tl.arange(0, BLOCK_N)
    logits = multiply_tile(hidden, weight, row % rows, words % WORDS, WIDTH)
    if WORDS % BLOCK_N:
        logits = tl.where(words[None, :] < WORDS, logits, float("-inf"))
    top = tl.max(logits, 1)
    total = top + tl.log(tl.sum(tl.exp(logits - top[:, None]), 1))
    tl.store(parts + across.to(tl.int64) * rows + row, total, row < rows)

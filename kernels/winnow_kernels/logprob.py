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
from winnow_kernels._triton import cdiv, jit, power_of_two, tl
from winnow_kernels.label_head import label_logits, label_logits_torch
from winnow_kernels.switches import runs_kernels

OP = "log-probability"
_TWIN_ROWS = 1024
_TWIN_TOKENS = 2048


def token_logprobs(hidden: Tensor, weight: Tensor, targets: Tensor) -> Tensor:
    """log_softmax(hidden @ weight.T) at `targets`, [rows] or [rows, several]; float32."""
    columns = targets if targets.dim() == 2 else targets[:, None]
    twin = partial(token_logprobs_torch, hidden, weight, columns)
    if not runs_kernels(hidden):
        return twin().view(targets.shape)
    shape = (power_of_two(len(hidden)), weight.shape, hidden.dtype)
    return fastest(OP, shape, ways(hidden, weight, columns), twin).view(targets.shape)


def ways(hidden: Tensor, weight: Tensor, targets: Tensor) -> dict[str, Callable[[], Tensor]]:
    run = partial(token_logprobs_triton, hidden, weight, targets)
    return {str(tile): partial(run, tile) for tile in tiles_for(hidden)}


def token_logprobs_torch(hidden: Tensor, weight: Tensor, targets: Tensor) -> Tensor:
    out = []
    for rows, wanted in zip(hidden.split(_TWIN_ROWS), targets.split(_TWIN_ROWS), strict=True):
        rows = rows.float()
        parts = [(rows @ part.float().T).logsumexp(-1) for part in weight.split(_TWIN_TOKENS)]
        totals = torch.stack(parts, -1).logsumexp(-1, keepdim=True)
        out.append(label_logits_torch(rows, weight, wanted) - totals)
    return torch.cat(out)


def token_logprobs_triton(hidden: Tensor, weight: Tensor, targets: Tensor, tile: Tile) -> Tensor:
    rows, (vocabulary, width) = len(hidden), weight.shape
    parts = hidden.new_empty(cdiv(vocabulary, tile.columns), rows, dtype=torch.float32)
    _totals_kernel[tile.grid(rows, vocabulary)](
        hidden.contiguous(), weight.contiguous(), parts, rows, vocabulary, width, **tile.options()
    )
    return label_logits(hidden, weight, targets) - parts.logsumexp(0)[:, None]


@jit
def _totals_kernel(
    hidden,
    weight,
    parts,
    rows,
    VOCAB: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
):
    blocks = (VOCAB + BLOCK_N - 1) // BLOCK_N
    down, across = place_tile(tl.program_id(0), tl.cdiv(rows, BLOCK_M), blocks)
    row, ids = down * BLOCK_M + tl.arange(0, BLOCK_M), across * BLOCK_N + tl.arange(0, BLOCK_N)
    logits = multiply_tile(hidden, weight, row % rows, ids % VOCAB, WIDTH)
    if VOCAB % BLOCK_N:
        logits = tl.where(ids[None, :] < VOCAB, logits, float("-inf"))
    top = tl.max(logits, 1)
    total = top + tl.log(tl.sum(tl.exp(logits - top[:, None]), 1))
    tl.store(parts + across.to(tl.int64) * rows + row, total, row < rows)

"""One token a row from its logits, with its log-probability before temperature and filters.

It is the Gumbel-max trick twice over: draw a block of the vocabulary by its mass, then a token of
that block. That is exact, needs about a hundredth of the random numbers, and unlike a search of
the cumulative sum it hardly ever changes its mind over a rounding error in the logits.
"""

# Triton reads a kernel's annotations as its own types, so most arguments can have none.
# mypy: disable-error-code="no-untyped-def"

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from winnow_kernels import cpu
from winnow_kernels._noise import gumbel, gumbel_torch
from winnow_kernels._triton import cdiv, jit, tl
from winnow_kernels.cutoffs import Filters, find_cutoffs
from winnow_kernels.switches import runs_triton

BLOCK = 128  # tokens a block. Noise 0 to 127 is for the tokens, and the rest for the blocks.
_TWIN_ROWS = {True: 4, False: 256}  # by whether it is on a CPU, whose cache then holds them


class Draws(NamedTuple):
    temperatures: Tensor  # [rows] float32; 0 is greedy
    seeds: Tensor  # [rows] int64
    positions: Tensor  # [rows] int64; with the seed, all that the random numbers depend on


def sample(logits: Tensor, draws: Draws, filters: Filters | None = None) -> tuple[Tensor, Tensor]:
    """Tokens (int64) and log-probabilities (float32). A row with NaN gives some token, and NaN."""
    cutoffs = None if filters is None else find_cutoffs(logits, draws.temperatures, filters)
    run = sample_triton if runs_triton("sample", logits) else sample_torch
    return run(logits, draws, cutoffs)


def likeliest(logits: Tensor, tokens: Tensor, logprobs: Tensor, k: int) -> Tensor:
    """[rows, k, 2] int32: the likeliest tokens, each with the bits of its float32 log-probability.

    `tokens` and `logprobs` are from `sample`. They give each row's total, which spares a softmax.
    """
    top = logits.topk(k)
    totals = logits.gather(1, tokens[:, None]).float() - logprobs[:, None]
    return torch.stack([top.indices.int(), (top.values.float() - totals).view(torch.int32)], -1)


def sample_torch(logits: Tensor, draws: Draws, cutoffs: Tensor | None) -> tuple[Tensor, Tensor]:
    rows, vocabulary = logits.shape
    x = pad(logits, (0, -vocabulary % BLOCK), value=-math.inf) if vocabulary % BLOCK else logits
    x = x.float().view(rows, cdiv(vocabulary, BLOCK), BLOCK)
    temperature = draws.temperatures[:, None]
    tops, raw, mass = (_block_sums_c if cpu.runs_c(x) else _block_sums)(x, temperature, cutoffs)

    noise = gumbel_torch(draws.seeds, draws.positions, BLOCK + x.shape[1])
    scores = torch.where(mass >= 1, tops + temperature * (mass.log() + noise[:, BLOCK:]), -math.inf)
    blocks = scores.argmax(-1)
    chosen = x[torch.arange(rows, device=x.device), blocks]
    if cutoffs is not None:
        chosen.masked_fill_(chosen < cutoffs[:, None], -math.inf)
    within = (chosen + temperature * noise[:, :BLOCK]).argmax(-1)
    logprobs = chosen.gather(1, within[:, None])[:, 0] - (tops + raw.log()).logsumexp(-1)
    return (blocks * BLOCK + within).clamp_(max=vocabulary - 1), logprobs


def _block_sums(
    x: Tensor, temperature: Tensor, cutoffs: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    """Each block's highest logit, and its sums of exp(logit - highest): as they are, and as the
    temperature and the cutoff leave them."""
    tops = x.amax(-1).clamp_(min=-1e30)
    raw, mass = torch.empty_like(tops), torch.empty_like(tops)
    at_once = _TWIN_ROWS[x.is_cpu]
    for start in range(0, len(x), at_once):
        part = slice(start, start + at_once)
        below = x[part] - tops[part, :, None]
        raw[part] = below.exp().sum(-1)
        # A CPU is slow to underflow, and exp(-80) adds nothing to a sum of at least one.
        weights = below.div_(temperature[part, :, None].clamp(min=1e-6)).clamp_(min=-80).exp_()
        if cutoffs is not None:
            weights *= x[part] >= cutoffs[part, None, None]
        mass[part] = weights.sum(-1)
    return tops, raw, mass


def _block_sums_c(
    x: Tensor, temperature: Tensor, cutoffs: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    tops, raw, mass = x.new_empty(3, *x.shape[:2])
    inputs = (x.contiguous(), temperature.float().contiguous(), cutoffs)
    cpu.call("block_sums", *inputs, tops, raw, mass, *x.shape)
    return tops, raw, mass


def sample_triton(logits: Tensor, draws: Draws, cutoffs: Tensor | None) -> tuple[Tensor, Tensor]:
    rows, vocabulary = logits.shape
    tokens, logprobs = torch.empty_like(draws.seeds), torch.empty_like(draws.temperatures)
    _sample_kernel[(rows,)](
        logits.contiguous(), *draws, cutoffs, tokens, logprobs, vocabulary, BLOCK, 64, num_warps=8
    )
    return tokens, logprobs


@jit
def _sample_kernel(
    logits,
    temperatures,
    seeds,
    positions,
    cutoffs,
    tokens,
    logprobs,
    VOCAB: tl.constexpr,
    BLOCK: tl.constexpr,
    LANES: tl.constexpr,  # blocks at a time; each lane keeps the best that it has seen
):
    row = tl.program_id(0).to(tl.int64)
    logits += row * VOCAB
    temperature, seed = tl.load(temperatures + row), tl.load(seeds + row)
    position = tl.load(positions + row)
    cutoff = float("-inf") if cutoffs is None else tl.load(cutoffs + row)
    within = tl.arange(0, BLOCK)

    best = tl.full((LANES,), float("-inf"), tl.float32)
    best_blocks = tl.zeros((LANES,), tl.int32)
    peak, total = tl.full((LANES,), -1e30, tl.float32), tl.zeros((LANES,), tl.float32)
    for first in range(0, (VOCAB + BLOCK - 1) // BLOCK, LANES):
        blocks = first + tl.arange(0, LANES)
        ids = blocks[:, None] * BLOCK + within[None, :]
        x = tl.load(logits + ids, ids < VOCAB, float("-inf")).to(tl.float32)
        top = tl.maximum(tl.max(x, 1), -1e30)
        weights = tl.exp((x - top[:, None]) * (1 / tl.maximum(temperature, 1e-6)))
        mass = tl.sum(tl.where(x >= cutoff, weights, 0.0), 1)
        scores = top + temperature * (
            tl.log(tl.maximum(mass, 1)) + gumbel(seed, position, BLOCK + blocks)
        )
        better = (mass > 0) & (scores > best)
        best, best_blocks = tl.where(better, scores, best), tl.where(better, blocks, best_blocks)
        higher = tl.maximum(peak, top)
        total = total * tl.exp(peak - higher) + tl.sum(tl.exp(x - higher[:, None]), 1)
        peak = higher

    block = tl.min(tl.where(best == tl.max(best), best_blocks, VOCAB))
    candidates = block * BLOCK + within
    chosen = tl.load(logits + candidates, candidates < VOCAB, float("-inf")).to(tl.float32)
    noisy = chosen + temperature * gumbel(seed, position, within)
    winner = tl.argmax(tl.where(chosen >= cutoff, noisy, float("-inf")), 0)
    token = tl.minimum(block * BLOCK + winner, VOCAB - 1)
    highest = tl.max(peak)
    log_total = highest + tl.log(tl.sum(total * tl.exp(peak - highest)))
    tl.store(tokens + row, token)
    tl.store(logprobs + row, tl.load(logits + token).to(tl.float32) - log_total)

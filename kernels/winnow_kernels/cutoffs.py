"""Min-p, top-k and top-p, in that order, as one number a row: the least logit that is kept.

Tokens that tie with the last one kept are kept too.
"""

# Triton reads a kernel's annotations as its own types, so most arguments can have none.
# mypy: disable-error-code="no-untyped-def"

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from winnow_kernels._triton import jit, power_of_two, tl
from winnow_kernels.switches import runs_triton


class Filters(NamedTuple):
    min_p: Tensor  # [rows] float32; 0 is off
    top_k: Tensor  # [rows] int64; 0 is off
    top_p: Tensor  # [rows] float32; 1 is off


def find_cutoffs(logits: Tensor, temperatures: Tensor, filters: Filters) -> Tensor:
    """[rows] float32: a token is kept if its logit is at least this."""
    find = find_cutoffs_triton if runs_triton("cutoffs", logits) else find_cutoffs_torch
    return find(logits, temperatures, filters)


def find_cutoffs_torch(logits: Tensor, temperatures: Tensor, filters: Filters) -> Tensor:
    cutoffs = []
    settings = zip(temperatures.tolist(), *(values.tolist() for values in filters), strict=True)
    for row, (temperature, min_p, top_k, top_p) in zip(logits, settings, strict=True):
        if temperature == 0 or (min_p, top_k, top_p) == (0, 0, 1):
            cutoffs.append(-math.inf)
            continue
        # numpy's vectorised sort takes a twentieth of the time of torch's.
        kept = np.sort(row.float().cpu().numpy())[::-1]
        kept = kept[kept >= kept[0] + temperature * math.log(max(min_p, 1e-30))]
        if 0 < top_k < len(kept):
            kept = kept[kept >= kept[top_k - 1]]
        if top_p < 1 and len(kept):
            mass = np.exp((kept - kept[0]) / max(temperature, 1e-6)).cumsum(dtype=np.float64)
            kept = kept[: np.searchsorted(mass, top_p * mass[-1]) + 1]
        cutoffs.append(float(kept[-1]) if len(kept) else -math.inf)  # none, if a logit is NaN
    return torch.tensor(cutoffs, dtype=torch.float32, device=logits.device)


def find_cutoffs_triton(logits: Tensor, temperatures: Tensor, filters: Filters) -> Tensor:
    rows, vocabulary = logits.shape
    cutoffs = torch.empty_like(temperatures)
    block = min(power_of_two(vocabulary), 8192)
    _cutoffs_kernel[(rows,)](
        logits.contiguous(), temperatures, *filters, cutoffs, vocabulary, block, num_warps=16
    )
    return cutoffs


@jit
def _cutoffs_kernel(
    logits, temperatures, min_ps, top_ks, top_ps, cutoffs, VOCAB: tl.constexpr, BLOCK: tl.constexpr
):
    row = tl.program_id(0).to(tl.int64)
    logits += row * VOCAB
    temperature, min_p = tl.load(temperatures + row), tl.load(min_ps + row)
    top_k, top_p = tl.load(top_ks + row), tl.load(top_ps + row)
    cutoff = tl.full((), float("-inf"), tl.float32)
    if (temperature > 0) & ((min_p > 0) | (top_k > 0) | (top_p < 1)):
        _, top, _ = _split(logits, float("inf"), 0.0, 0.0, VOCAB, BLOCK, False)
        inverse_temperature = 1 / tl.maximum(temperature, 1e-6)
        # The search needs a finite floor, and what is 1e-30 of the top is never drawn.
        cutoff = top + temperature * tl.log(tl.maximum(min_p, 1e-30))
        if top_k > 0:
            cutoff = _search(logits, cutoff, top, top_k.to(tl.float32), 0.0, VOCAB, BLOCK, False)
        if top_p < 1:
            mass = tl.zeros((BLOCK,), tl.float32)
            for start in range(0, VOCAB, BLOCK):
                x = _load(logits, start, VOCAB, BLOCK)
                mass += tl.where(x >= cutoff, tl.exp((x - top) * inverse_temperature), 0.0)
            budget = top_p * tl.sum(mass)
            cutoff = _search(logits, cutoff, top, budget, inverse_temperature, VOCAB, BLOCK, True)
    tl.store(cutoffs + row, cutoff)


@jit
def _search(
    logits,
    low,
    top,
    budget,
    inverse_temperature,
    VOCAB: tl.constexpr,
    BLOCK: tl.constexpr,
    MASS: tl.constexpr,
):
    """The least logit from `low` up with less than `budget` above it: no sort, a few passes.

    It is a bisection whose ends snap to the row's own values, so that it ends on one exactly.
    """
    high = top
    while low < high:
        middle = low + (high - low) / 2
        middle = tl.where(middle < high, middle, low)
        above, next_below, next_above = _split(
            logits, middle, top, inverse_temperature, VOCAB, BLOCK, MASS
        )
        fits = above < budget
        high = tl.where(fits, next_below, high)
        low = tl.where(fits, low, next_above)
    return low


@jit
def _split(
    logits,
    at,
    top,
    inverse_temperature,
    VOCAB: tl.constexpr,
    BLOCK: tl.constexpr,
    MASS: tl.constexpr,
):
    """The count or mass above `at`, and the nearest logits: at or below it, and above it."""
    above = tl.zeros((BLOCK,), tl.float32)
    next_below = tl.full((BLOCK,), float("-inf"), tl.float32)
    next_above = tl.full((BLOCK,), float("inf"), tl.float32)
    for start in range(0, VOCAB, BLOCK):
        x = _load(logits, start, VOCAB, BLOCK)
        above += tl.where(x > at, tl.exp((x - top) * inverse_temperature) if MASS else 1.0, 0.0)
        next_below = tl.maximum(next_below, tl.where(x <= at, x, float("-inf")))
        next_above = tl.minimum(next_above, tl.where(x > at, x, float("inf")))
    return tl.sum(above), tl.max(next_below), tl.min(next_above)


@jit
def _load(logits, start, VOCAB: tl.constexpr, BLOCK: tl.constexpr):
    tokens = start + tl.arange(0, BLOCK)
    return tl.load(logits + tokens, tokens < VOCAB, float("-inf")).to(tl.float32)

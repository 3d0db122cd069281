"""The vocabulary projection with sampling in its epilogue: the logits are never written."""

# Triton reads a kernel's annotations as its own types, so most arguments can have none.
# mypy: disable-error-code="no-untyped-def"

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from winnow_kernels._noise import gumbel
from winnow_kernels._race import fastest
from winnow_kernels._tiles import Tile, multiply_tile, place_tile, tiles_for
from winnow_kernels._triton import cdiv, jit, power_of_two, runs_kernels, tl
from winnow_kernels.cutoffs import Filters
from winnow_kernels.linear import linear
from winnow_kernels.sample import BLOCK, Draws, sample


def project_and_sample(
    hidden: Tensor, weight: Tensor, draws: Draws, filters: Filters | None = None
) -> tuple[Tensor, Tensor]:
    """`sample(hidden @ weight.T, ...)`. Filters need the whole row, so they rule out fusing."""
    if filters is not None or not runs_kernels(hidden) or hidden.dtype == torch.float32:
        return sample(linear(hidden, weight), draws, filters)
    shape = ("project_and_sample", power_of_two(len(hidden)), weight.shape, hidden.dtype)
    # Unfused, the logits are rounded to 16 bits; that moves log-probabilities and tips close calls.
    return fastest(shape, ways(hidden, weight, draws), slack=0.25)


def ways(
    hidden: Tensor, weight: Tensor, draws: Draws
) -> dict[str, Callable[[], tuple[Tensor, Tensor]]]:
    tile = tiles_for(len(hidden))[0]
    return {
        "product, then sample": lambda: sample(linear(hidden, weight), draws),
        str(tile): partial(project_and_sample_triton, hidden, weight, draws, tile),
    }


def project_and_sample_triton(
    hidden: Tensor, weight: Tensor, draws: Draws, tile: Tile
) -> tuple[Tensor, Tensor]:
    assert tile.columns == BLOCK
    rows, (words, width) = len(hidden), weight.shape
    blocks = cdiv(words, BLOCK)
    noise = hidden.new_empty(rows, BLOCK, dtype=torch.float32)
    _noise_kernel[(rows,)](draws.seeds, draws.positions, noise, BLOCK)
    # Of each block: its score before noise, its log-sum-exp, and its winner's logit and place.
    summary = noise.new_empty(rows, blocks, 4)
    operands = (hidden.contiguous(), weight.contiguous(), draws.temperatures, noise)
    _blocks_kernel[tile.grid(rows, words)](*operands, summary, rows, words, width, **tile.options())
    tokens, logprobs = torch.empty_like(draws.seeds), torch.empty_like(draws.temperatures)
    _pick_kernel[(rows,)](summary, *draws, tokens, logprobs, words, BLOCK, power_of_two(blocks))
    return tokens, logprobs


@jit
def _noise_kernel(seeds, positions, noise, BLOCK: tl.constexpr):
    row, within = tl.program_id(0), tl.arange(0, BLOCK)
    values = gumbel(tl.load(seeds + row), tl.load(positions + row), within)
    tl.store(noise + row * BLOCK + within, values)


@jit
def _blocks_kernel(
    hidden,
    weight,
    temperatures,
    noise,
    summary,
    rows,
    WORDS: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
):
    blocks = (WORDS + BLOCK_N - 1) // BLOCK_N
    down, block = place_tile(tl.program_id(0), tl.cdiv(rows, BLOCK_M), blocks)
    row, within = down * BLOCK_M + tl.arange(0, BLOCK_M), tl.arange(0, BLOCK_N)
    words = block * BLOCK_N + within
    x = multiply_tile(hidden, weight, row % rows, words % WORDS, WIDTH)
    x = tl.where(words[None, :] < WORDS, x, float("-inf"))

    heat = tl.load(temperatures + row % rows)
    noisy = x + heat[:, None] * tl.load(noise + (row % rows)[:, None] * BLOCK_N + within[None, :])
    winner = tl.argmax(noisy, 1)
    top = tl.max(x, 1)
    mass = tl.sum(tl.exp((x - top[:, None]) * (1 / tl.maximum(heat, 1e-6))[:, None]), 1)
    summary += (row.to(tl.int64) * blocks + block) * 4
    tl.store(summary, top + heat * tl.log(mass), row < rows)
    tl.store(summary + 1, top + tl.log(tl.sum(tl.exp(x - top[:, None]), 1)), row < rows)
    logit = tl.sum(tl.where(within[None, :] == winner[:, None], x, 0.0), 1)
    tl.store(summary + 2, logit, row < rows)
    tl.store(summary + 3, winner.to(tl.float32), row < rows)


@jit
def _pick_kernel(
    summary,
    temperatures,
    seeds,
    positions,
    tokens,
    logprobs,
    WORDS: tl.constexpr,
    BLOCK: tl.constexpr,
    LANES: tl.constexpr,
):
    row, lanes = tl.program_id(0).to(tl.int64), tl.arange(0, LANES)
    blocks = (WORDS + BLOCK - 1) // BLOCK
    summary += row * blocks * 4
    scores = tl.load(summary + lanes * 4, lanes < blocks, float("-inf"))
    totals = tl.load(summary + lanes * 4 + 1, lanes < blocks, float("-inf"))
    noise = gumbel(tl.load(seeds + row), tl.load(positions + row), BLOCK + lanes)
    block = tl.minimum(tl.argmax(scores + tl.load(temperatures + row) * noise, 0), blocks - 1)
    token = block * BLOCK + tl.load(summary + block * 4 + 3).to(tl.int32)
    top = tl.max(totals)
    log_total = top + tl.log(tl.sum(tl.exp(totals - top)))
    tl.store(tokens + row, tl.minimum(token, WORDS - 1))
    tl.store(logprobs + row, tl.load(summary + block * 4 + 2) - log_total)

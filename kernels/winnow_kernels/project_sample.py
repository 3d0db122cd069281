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
from winnow_kernels._triton import cdiv, jit, power_of_two, tl
from winnow_kernels.cutoffs import Filters
from winnow_kernels.linear import linear
from winnow_kernels.sample import BLOCK, Draws, sample
from winnow_kernels.switches import runs_kernels

OP = "project and sample"


def project_and_sample(
    hidden: Tensor, weight: Tensor, draws: Draws, filters: Filters | None = None
) -> tuple[Tensor, Tensor]:
    """`sample(hidden @ weight.T, ...)`. Filters need the whole row, so they rule out fusing."""
    unfused = partial(_unfused, hidden, weight, draws, filters)
    if filters is not None or not runs_kernels(hidden):
        return unfused()
    shape = (power_of_two(len(hidden)), weight.shape, hidden.dtype)
    return fastest(OP, shape, ways(hidden, weight, draws), unfused)


def _unfused(
    hidden: Tensor, weight: Tensor, draws: Draws, filters: Filters | None = None
) -> tuple[Tensor, Tensor]:
    return sample(linear(hidden, weight), draws, filters)


def ways(
    hidden: Tensor, weight: Tensor, draws: Draws
) -> dict[str, Callable[[], tuple[Tensor, Tensor]]]:
    fused = partial(project_and_sample_triton, hidden, weight, draws)
    return {
        **{str(tile): partial(fused, tile) for tile in tiles_for(hidden)[:1]},
        "cuBLAS, then sample": partial(_unfused, hidden, weight, draws),
    }


def project_and_sample_triton(
    hidden: Tensor, weight: Tensor, draws: Draws, tile: Tile
) -> tuple[Tensor, Tensor]:
    assert tile.columns == BLOCK
    rows, (vocabulary, width) = len(hidden), weight.shape
    blocks = cdiv(vocabulary, BLOCK)
    noise = hidden.new_empty(rows, BLOCK, dtype=torch.float32)
    _noise_kernel[(rows,)](draws.seeds, draws.positions, noise, BLOCK)
    # Of each block: its score before noise, its log-sum-exp, and its winner's logit and place.
    summary = noise.new_empty(rows, blocks, 4)
    operands = (hidden.contiguous(), weight.contiguous(), draws.temperatures, noise)
    _blocks_kernel[tile.grid(rows, vocabulary)](
        *operands, summary, rows, vocabulary, width, **tile.options()
    )
    tokens, logprobs = torch.empty_like(draws.seeds), torch.empty_like(draws.temperatures)
    _pick_kernel[(rows,)](
        summary, *draws, tokens, logprobs, vocabulary, BLOCK, power_of_two(blocks)
    )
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
    VOCAB: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
):
    blocks = (VOCAB + BLOCK_N - 1) // BLOCK_N
    down, block = place_tile(tl.program_id(0), tl.cdiv(rows, BLOCK_M), blocks)
    row, within = down * BLOCK_M + tl.arange(0, BLOCK_M), tl.arange(0, BLOCK_N)
    ids = block * BLOCK_N + within
    x = multiply_tile(hidden, weight, row % rows, ids % VOCAB, WIDTH)
    x = tl.where(ids[None, :] < VOCAB, x, float("-inf"))

    temperature = tl.load(temperatures + row % rows)
    noisy = x + temperature[:, None] * tl.load(
        noise + (row % rows)[:, None] * BLOCK_N + within[None, :]
    )
    winner = tl.argmax(noisy, 1)
    top = tl.max(x, 1)
    mass = tl.sum(tl.exp((x - top[:, None]) * (1 / tl.maximum(temperature, 1e-6))[:, None]), 1)
    summary += (row.to(tl.int64) * blocks + block) * 4
    tl.store(summary, top + temperature * tl.log(mass), row < rows)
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
    VOCAB: tl.constexpr,
    BLOCK: tl.constexpr,
    LANES: tl.constexpr,
):
    row, lanes = tl.program_id(0).to(tl.int64), tl.arange(0, LANES)
    blocks = (VOCAB + BLOCK - 1) // BLOCK
    summary += row * blocks * 4
    scores = tl.load(summary + lanes * 4, lanes < blocks, float("-inf"))
    totals = tl.load(summary + lanes * 4 + 1, lanes < blocks, float("-inf"))
    noise = gumbel(tl.load(seeds + row), tl.load(positions + row), BLOCK + lanes)
    block = tl.minimum(tl.argmax(scores + tl.load(temperatures + row) * noise, 0), blocks - 1)
    token = block * BLOCK + tl.load(summary + block * 4 + 3).to(tl.int32)
    top = tl.max(totals)
    log_total = top + tl.log(tl.sum(tl.exp(totals - top)))
    tl.store(tokens + row, tl.minimum(token, VOCAB - 1))
    tl.store(logprobs + row, tl.load(summary + block * 4 + 2) - log_total)

"""Drafts from n-grams: what followed the same few tokens before, and how likely it is to again.

Sixteen *lanes* look a context up, each by its last few tokens and within one scope: the sample's
own text, all texts of its prompt, or all texts. They share one hash table, in which a new entry
replaces whatever was in its place. An entry holds the commonest next token, with its hits and
misses. Each lane votes for its token, with a weight for such counts that is learnt as the job
runs, and a softmax over the votes gives the chances.
"""

# Triton reads a kernel's annotations as its own types, so most arguments can have none.
# mypy: disable-error-code="no-untyped-def"

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from winnow_kernels._noise import mix, mix_torch
from winnow_kernels._triton import jit, tl
from winnow_kernels.switches import runs_triton

CONTEXT = 16  # tokens that a lookup is given, the latest first
_ORDERS = (1, 2, 3, 4, 6, 12, 1, 2, 3, 4, 6, 12, 1, 2, 3, 4)
_SCOPES = (0,) * 6 + (1,) * 6 + (2,) * 4  # columns of `scopes`
_LANES = len(_ORDERS)
_STATES = 64  # eight classes of hits by eight of misses
_FIRST_WEIGHT = 0.5
_NO_VOTE = 2.5  # the logit of "none of these": about five new lanes that agree make an even chance
_LEARNING_RATE = 0.02
_TEACHING_ROWS = 32  # of one call; the summed gradient of many more would overshoot


class Ngrams(NamedTuple):
    entries: Tensor  # [a power of two, + 1] int64: 23 bits of tag, 24 of token, 8 hits, 8 misses
    weights: Tensor  # [lanes * states] float32
    lanes: Tensor  # [2, lanes] int64: the orders and the scopes
    factors: Tensor  # [CONTEXT] int64: a context's hash is the sum of its tokens times these

    @classmethod
    def empty(cls, size: int, device: torch.device) -> Ngrams:
        entries = torch.zeros(size + 1, dtype=torch.int64, device=device)  # the last takes no-ops
        weights = torch.full((_LANES * _STATES,), _FIRST_WEIGHT, device=device)
        lanes = torch.tensor([_ORDERS, _SCOPES], device=device)
        return cls(entries, weights, lanes, mix_torch(torch.arange(CONTEXT, device=device)) | 1)


class Lookup(NamedTuple):
    """Each is [rows, lanes]."""

    places: Tensor  # in the table
    entries: Tensor  # a new context's has its tag, and no hits
    states: Tensor  # the place of the lane's weight
    chances: Tensor  # of the lane's token; 0 for a new context


def propose(
    ngrams: Ngrams, contexts: Tensor, scopes: Tensor, depth: int, least: float = 0
) -> tuple[Tensor, Tensor]:
    """Tokens [rows, depth], and for each the chance that it and all before it are right.

    `contexts` is [rows, CONTEXT]. `scopes` [rows, 3] numbers each row's sample, prompt and job. A
    CPU stops once no row's chance is above `least`, and gives the rest a chance of 0.
    """
    if runs_triton("drafts", contexts):
        return propose_triton(ngrams, contexts, scopes, depth)
    return propose_torch(ngrams, contexts, scopes, depth, least)


def learn(
    ngrams: Ngrams, contexts: Tensor, scopes: Tensor, tokens: Tensor, real: Tensor | None = None
) -> None:
    """Note the token that followed each context. Of rows that meet in an entry, one counts.

    `real` marks the rows that the model drew, which also teach the weights; the others are
    skipped. With no `real`, the rows are given text, such as a prompt.
    """
    run = look_up_triton if runs_triton("n-gram lookup", contexts) else look_up_torch
    places, entries, states, chances = run(ngrams, contexts, scopes)
    hits, misses = entries >> 8 & 255, entries & 255
    known, right = hits > 0, (entries >> 16 & 0xFFFFFF) == tokens[:, None]
    missed = known & ~right
    stays = missed & (hits > 1)  # a miss wears the token down, and at last replaces it
    hits = torch.where(missed, (hits * 2 // 3).clamp(min=1), (hits + 1).clamp(max=255))
    token = torch.where(stays, entries >> 16 & 0xFFFFFF, tokens[:, None])
    updated = entries >> 40 << 40 | token << 16 | hits << 8 | (misses + missed).clamp(max=255)
    if real is not None:
        places = torch.where(real[:, None], places, len(ngrams.entries) - 1)
        some = slice(None, None, len(tokens) // (4 * _TEACHING_ROWS) + 1)
        steps = (right[some].float() - chances[some]) * (known[some] & real[some, None])
        rate = _LEARNING_RATE * (_TEACHING_ROWS / real[some].sum().clamp(min=_TEACHING_ROWS))
        ngrams.weights.index_add_(0, states[some].flatten(), (steps * rate).flatten())
    ngrams.entries.index_copy_(0, places.flatten(), updated.flatten())


def look_up_torch(ngrams: Ngrams, contexts: Tensor, scopes: Tensor) -> Lookup:
    orders, columns = ngrams.lanes
    lanes = torch.arange(_LANES, device=contexts.device)
    sums = ((contexts + 1) * ngrams.factors).cumsum(1).index_select(1, orders - 1)
    hashes = mix_torch(sums + mix_torch(scopes.index_select(1, columns) * _LANES + lanes))
    places, tags = hashes & len(ngrams.entries) - 2, hashes >> 40 & 0x7FFFFF
    entries = ngrams.entries[places]
    entries = torch.where(entries >> 40 == tags, entries, tags << 40)
    hits, tokens = entries >> 8 & 255, entries >> 16 & 0xFFFFFF
    states = lanes * _STATES + _class_torch(hits) * 8 + _class_torch(entries & 255)
    known = hits > 0
    agree = (tokens[:, :, None] == tokens[:, None]) & known[:, None]
    votes = (agree * ngrams.weights[states][:, None]).sum(2)
    odds = (votes - _NO_VOTE).clamp_(max=60).exp_() * known
    total = 1 + (odds / agree.sum(2).clamp(min=1)).sum(1, keepdim=True)
    return Lookup(places, entries, states, odds / total)


def _class_torch(counts: Tensor) -> Tensor:
    return counts.clamp(max=4) + (counts >= 6) + (counts >= 10) + (counts >= 20)


def propose_torch(
    ngrams: Ngrams, contexts: Tensor, scopes: Tensor, depth: int, least: float = 0
) -> tuple[Tensor, Tensor]:
    tokens = contexts.new_zeros(len(contexts), depth)
    chances, so_far = ngrams.weights.new_zeros(tokens.shape), ngrams.weights.new_ones(())
    for step in range(depth):
        found = look_up_torch(ngrams, contexts, scopes)
        chance, lane = found.chances.max(1)
        tokens[:, step] = found.entries.gather(1, lane[:, None])[:, 0] >> 16 & 0xFFFFFF
        chances[:, step] = so_far = so_far * chance
        if so_far.is_cpu and so_far.max() < least:
            break
        contexts = torch.cat([tokens[:, step, None], contexts[:, :-1]], 1)
    return tokens, chances


def look_up_triton(ngrams: Ngrams, contexts: Tensor, scopes: Tensor) -> Lookup:
    numbers = contexts.new_empty(3, len(contexts), _LANES)
    found = Lookup(*numbers, ngrams.weights.new_empty(numbers.shape[1:]))  # type: ignore[call-arg]
    inputs = (contexts.contiguous(), scopes.contiguous(), *ngrams)
    _lookup_kernel[(len(contexts),)](*inputs, *found, *_constants(ngrams), num_warps=1)
    return found


def propose_triton(
    ngrams: Ngrams, contexts: Tensor, scopes: Tensor, depth: int
) -> tuple[Tensor, Tensor]:
    tokens = contexts.new_empty(len(contexts), depth)
    chances = ngrams.weights.new_empty(tokens.shape)
    inputs = (contexts.contiguous(), scopes.contiguous(), *ngrams)
    constants = (*_constants(ngrams), depth)
    _propose_kernel[(len(contexts),)](*inputs, tokens, chances, *constants, num_warps=1)
    return tokens, chances


def _constants(ngrams: Ngrams) -> tuple[int, float, int, int, int]:
    return len(ngrams.entries) - 2, _NO_VOTE, _STATES, _LANES, CONTEXT


@jit
def _class(counts):
    large = (counts >= 6).to(tl.int64) + (counts >= 10).to(tl.int64) + (counts >= 20).to(tl.int64)
    return tl.minimum(counts, 4) + large


@jit
def _look_up(
    context,
    ages,
    scopes,
    table,
    weights,
    lanes,
    factors,
    mask,
    NO_VOTE: tl.constexpr,
    STATES: tl.constexpr,
    LANES: tl.constexpr,
):
    """The context's tokens lie in any order: the latest has the age 0."""
    lane = tl.arange(0, LANES)
    terms = (context + 1) * tl.load(factors + ages)
    sums = tl.sum(tl.where(ages[None, :] < tl.load(lanes + lane)[:, None], terms[None, :], 0), 1)
    scope = tl.load(scopes + tl.load(lanes + LANES + lane)) * LANES + lane
    hashes = mix(sums.to(tl.uint64) + mix(scope.to(tl.uint64))).to(tl.int64)
    places, tags = hashes & mask, hashes >> 40 & 0x7FFFFF
    entries = tl.load(table + places)
    entries = tl.where(entries >> 40 == tags, entries, tags << 40)
    hits, tokens = entries >> 8 & 255, entries >> 16 & 0xFFFFFF
    states = lane * STATES + _class(hits) * 8 + _class(entries & 255)
    agree = (tokens[:, None] == tokens[None, :]) & (hits > 0)[None, :]
    votes = tl.sum(tl.where(agree, tl.load(weights + states)[None, :], 0.0), 1)
    odds = tl.where(hits > 0, tl.exp(tl.minimum(votes - NO_VOTE, 60.0)), 0.0)
    total = 1 + tl.sum(odds / tl.maximum(tl.sum(agree.to(tl.float32), 1), 1.0))
    return places, entries, states, odds / total


@jit
def _lookup_kernel(
    contexts,
    scopes,
    table,
    weights,
    lanes,
    factors,
    places,
    entries,
    states,
    chances,
    mask,
    NO_VOTE: tl.constexpr,
    STATES: tl.constexpr,
    LANES: tl.constexpr,
    CONTEXT: tl.constexpr,
):
    row, ages = tl.program_id(0), tl.arange(0, CONTEXT)
    context = tl.load(contexts + row * CONTEXT + ages)
    place, entry, state, chance = _look_up(
        context,
        ages,
        scopes + 3 * row,
        table,
        weights,
        lanes,
        factors,
        mask,
        NO_VOTE,
        STATES,
        LANES,
    )
    own = row * LANES + tl.arange(0, LANES)
    tl.store(places + own, place)
    tl.store(entries + own, entry)
    tl.store(states + own, state)
    tl.store(chances + own, chance)


@jit
def _propose_kernel(
    contexts,
    scopes,
    table,
    weights,
    lanes,
    factors,
    tokens,
    chances,
    mask,
    NO_VOTE: tl.constexpr,
    STATES: tl.constexpr,
    LANES: tl.constexpr,
    CONTEXT: tl.constexpr,
    DEPTH: tl.constexpr,
):
    row, ages = tl.program_id(0), tl.arange(0, CONTEXT)
    context, chance = tl.load(contexts + row * CONTEXT + ages), tl.full((), 1.0, tl.float32)
    scopes += 3 * row
    for step in range(DEPTH):
        _, entries, _, each = _look_up(
            context, ages, scopes, table, weights, lanes, factors, mask, NO_VOTE, STATES, LANES
        )
        best = tl.arange(0, LANES) == tl.argmax(each, 0)
        token = tl.sum(tl.where(best, entries >> 16 & 0xFFFFFF, 0))
        chance *= tl.max(each)
        tl.store(tokens + row * DEPTH + step, token)
        tl.store(chances + row * DEPTH + step, chance)
        ages = (ages + 1) % CONTEXT  # the new token takes the place of the oldest
        context = tl.where(ages == 0, token, context)

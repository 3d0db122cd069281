"""Rotary position embedding of queries and keys, in place, after their norms if they have any.

The same pass can write the keys and values to a KV cache, in FP8 if the cache is.
"""

# Triton reads a kernel's annotations as its own types, so most arguments can have none.
# mypy: disable-error-code="no-untyped-def"

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from winnow_kernels import cpu
from winnow_kernels._triton import jit, power_of_two, tl
from winnow_kernels.norm import rms_norm_torch
from winnow_kernels.switches import runs_triton

Norms = tuple[Tensor, Tensor] | None


class CacheWrite(NamedTuple):
    """With `fp8`, keys and values are rounded to e4m3 in place too, so that a prefill attends to
    what a later step will read. A CPU keeps the rounded numbers in a float32 cache."""

    values: Tensor  # [tokens, kv_heads, D], with the strides of the keys
    cache: Tensor  # [2, pages, page size, kv_heads, D]: the keys, then the values
    places: Tensor  # [tokens] page * page size + the place in the page
    fp8: bool


def rotate_(
    q: Tensor,
    k: Tensor,
    cos_sin: Tensor,
    positions: Tensor,
    *,
    norms: Norms = None,
    eps: float = 1e-6,
    write: CacheWrite | None = None,
) -> None:
    """q and k are [tokens, heads, D], and may be views. Dimension i pairs with i + D/2.

    `cos_sin` is [positions, D] in float32: the cosines, then the sines.
    """
    in_c = cpu.runs_c(q) and not (write and write.fp8)
    run = rotate_triton if runs_triton("rotary", q) else rotate_c if in_c else rotate_torch
    run(q, k, cos_sin, positions, norms, eps, write)


def rotate_torch(
    q: Tensor,
    k: Tensor,
    cos_sin: Tensor,
    positions: Tensor,
    norms: Norms,
    eps: float,
    write: CacheWrite | None = None,
) -> None:
    cos, sin = cos_sin.index_select(0, positions)[:, None].chunk(2, -1)
    for x, weight in zip((q, k), norms or (None, None), strict=True):
        exact = x.float() if weight is None else rms_norm_torch(x, weight, eps)
        low, high = exact.chunk(2, -1)
        low_sin = low * sin
        low.mul_(cos).addcmul_(high, sin, value=-1)
        high.mul_(cos).add_(low_sin)
        if exact is not x:
            x.copy_(exact)
    if write is not None:
        for x, cache in zip((k, write.values), write.cache.flatten(1, 2), strict=True):
            if write.fp8:
                x.copy_(x.clamp(-448, 448).to(torch.float8_e4m3fn))
            stored = x.to(cache.dtype)
            if cache.element_size() == 1:  # torch has no index_copy_ for FP8
                cache, stored = cache.view(torch.uint8), stored.view(torch.uint8)
            cache.index_copy_(0, write.places, stored)


def rotate_c(
    q: Tensor,
    k: Tensor,
    cos_sin: Tensor,
    positions: Tensor,
    norms: Norms,
    eps: float,
    write: CacheWrite | None = None,
) -> None:
    (tokens, heads, dim), v = q.shape, write.values if write else k
    assert q.stride() == k.stride() == v.stride() and q.stride()[1:] == (dim, 1)
    cpu.call(
        *("rotate", q, k, v, q.stride(0), cos_sin, positions.long().contiguous()),
        *(*(norms or (None, None)), float(eps)),
        *((*write.cache, write.places.long().contiguous()) if write else (None,) * 3),
        *(tokens, heads, k.shape[1], dim),
    )


def rotate_triton(
    q: Tensor,
    k: Tensor,
    cos_sin: Tensor,
    positions: Tensor,
    norms: Norms,
    eps: float,
    write: CacheWrite | None = None,
) -> None:
    (tokens, heads, dim), kv_heads = q.shape, k.shape[1]
    assert q.stride()[1:] == k.stride()[1:] == (dim, 1)
    assert write is None or write.values.stride() == k.stride()
    assert write is None or write.fp8 == (write.cache.element_size() == 1)
    _rotary_kernel[(tokens,)](
        *(q, k, q.stride(0), k.stride(0), cos_sin, positions.contiguous()),
        *(norms or (None, None)),
        eps,
        *((write.values, *write.cache, write.places) if write else (None,) * 4),
        *(heads, power_of_two(heads), kv_heads, power_of_two(kv_heads)),
        *(dim // 2, power_of_two(dim // 2)),
    )


@jit
def _rotary_kernel(
    q,
    k,
    q_stride,
    k_stride,
    cos_sin,
    positions,
    q_norm,
    k_norm,
    eps,
    v,
    k_cache,
    v_cache,
    places,
    HEADS: tl.constexpr,
    BLOCK_Q: tl.constexpr,
    KV_HEADS: tl.constexpr,
    BLOCK_K: tl.constexpr,
    HALF: tl.constexpr,
    BLOCK_D: tl.constexpr,
):
    token = tl.program_id(0).to(tl.int64)
    angles = cos_sin + tl.load(positions + token).to(tl.int64) * 2 * HALF
    offsets, real = _low_halves(HEADS, BLOCK_Q, HALF, BLOCK_D)
    q += token * q_stride + offsets
    low, high = _rotated(q, real, angles, q_norm, eps, HALF, BLOCK_D)
    tl.store(q, low, real)
    tl.store(q + HALF, high, real)

    offsets, real = _low_halves(KV_HEADS, BLOCK_K, HALF, BLOCK_D)
    k += token * k_stride + offsets
    low, high = _rotated(k, real, angles, k_norm, eps, HALF, BLOCK_D)
    if v is not None:
        v += token * k_stride + offsets
        place = tl.load(places + token).to(tl.int64) * KV_HEADS * 2 * HALF + offsets
        low = _cached(k_cache + place, low, real)
        high = _cached(k_cache + place + HALF, high, real)
        for half in tl.static_range(0, 2 * HALF, HALF):
            rounded = _cached(v_cache + place + half, tl.load(v + half, real, 0.0), real)
            if v_cache.dtype.element_ty == tl.float8e4nv:
                tl.store(v + half, rounded, real)
    tl.store(k, low, real)
    tl.store(k + HALF, high, real)


@jit
def _low_halves(
    HEADS: tl.constexpr, BLOCK_H: tl.constexpr, HALF: tl.constexpr, BLOCK_D: tl.constexpr
):
    heads, pairs = tl.arange(0, BLOCK_H)[:, None], tl.arange(0, BLOCK_D)[None, :]
    return heads * 2 * HALF + pairs, (heads < HEADS) & (pairs < HALF)


@jit
def _rotated(x, real, angles, norm, eps, HALF: tl.constexpr, BLOCK_D: tl.constexpr):
    pairs = tl.arange(0, BLOCK_D)[None, :]
    low, high = tl.load(x, real, 0.0).to(tl.float32), tl.load(x + HALF, real, 0.0).to(tl.float32)
    if norm is not None:
        scale = tl.rsqrt(tl.sum(low * low + high * high, 1) / (2 * HALF) + eps)[:, None]
        low *= scale * tl.load(norm + pairs, pairs < HALF, 0.0).to(tl.float32)
        high *= scale * tl.load(norm + HALF + pairs, pairs < HALF, 0.0).to(tl.float32)
    cos, sin = tl.load(angles + pairs, pairs < HALF), tl.load(angles + HALF + pairs, pairs < HALF)
    return low * cos - high * sin, high * cos + low * sin


@jit
def _cached(target, values, real):
    """Store them, and give them back as stored. The conversion to FP8 saturates."""
    stored = values.to(tl.float32).to(target.dtype.element_ty)
    tl.store(target, stored, real)
    return stored.to(tl.float32)

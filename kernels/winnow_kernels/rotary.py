"""Rotary position embedding of queries and keys, in place, after their norms if they have any."""

# Triton reads a kernel's annotations as its own types, so most arguments can have none.
# mypy: disable-error-code="no-untyped-def"

from __future__ import annotations

from torch import Tensor

from winnow_kernels._triton import jit, power_of_two, runs_kernels, tl
from winnow_kernels.norm import rms_norm_torch

Norms = tuple[Tensor, Tensor] | None


def rotate_(
    q: Tensor,
    k: Tensor,
    cos_sin: Tensor,
    positions: Tensor,
    *,
    norms: Norms = None,
    eps: float = 1e-6,
) -> None:
    """q and k are [tokens, heads, D], and may be views. Dimension i pairs with i + D/2.

    `cos_sin` is [positions, D] in float32: the cosines, then the sines.
    """
    (rotate_triton if runs_kernels(q) else rotate_torch)(q, k, cos_sin, positions, norms, eps)


def rotate_torch(
    q: Tensor, k: Tensor, cos_sin: Tensor, positions: Tensor, norms: Norms, eps: float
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


def rotate_triton(
    q: Tensor, k: Tensor, cos_sin: Tensor, positions: Tensor, norms: Norms, eps: float
) -> None:
    (tokens, heads, dim), kv_heads = q.shape, k.shape[1]
    assert q.stride()[1:] == k.stride()[1:] == (dim, 1)
    _rotary_kernel[(tokens,)](
        *(q, k, q.stride(0), k.stride(0), cos_sin, positions.contiguous()),
        *(norms or (None, None)),
        eps,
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
    HEADS: tl.constexpr,
    BLOCK_Q: tl.constexpr,
    KV_HEADS: tl.constexpr,
    BLOCK_K: tl.constexpr,
    HALF: tl.constexpr,
    BLOCK_D: tl.constexpr,
):
    token = tl.program_id(0).to(tl.int64)
    angles = cos_sin + tl.load(positions + token).to(tl.int64) * 2 * HALF
    _rotate(q + token * q_stride, angles, q_norm, eps, HEADS, BLOCK_Q, HALF, BLOCK_D)
    _rotate(k + token * k_stride, angles, k_norm, eps, KV_HEADS, BLOCK_K, HALF, BLOCK_D)


@jit
def _rotate(
    x,
    angles,
    norm,
    eps,
    HEADS: tl.constexpr,
    BLOCK_H: tl.constexpr,
    HALF: tl.constexpr,
    BLOCK_D: tl.constexpr,
):
    heads, pairs = tl.arange(0, BLOCK_H)[:, None], tl.arange(0, BLOCK_D)[None, :]
    x += heads * 2 * HALF + pairs
    real = (heads < HEADS) & (pairs < HALF)
    low, high = tl.load(x, real, 0.0).to(tl.float32), tl.load(x + HALF, real, 0.0).to(tl.float32)
    if norm is not None:
        scale = tl.rsqrt(tl.sum(low * low + high * high, 1) / (2 * HALF) + eps)[:, None]
        low *= scale * tl.load(norm + pairs, pairs < HALF).to(tl.float32)
        high *= scale * tl.load(norm + HALF + pairs, pairs < HALF).to(tl.float32)
    cos, sin = tl.load(angles + pairs, pairs < HALF), tl.load(angles + HALF + pairs, pairs < HALF)
    tl.store(x, low * cos - high * sin, real)
    tl.store(x + HALF, high * cos + low * sin, real)

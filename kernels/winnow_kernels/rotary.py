"""Rotary position embedding of queries and keys, in place."""

from __future__ import annotations

from torch import Tensor

from winnow_kernels.norm import add_rms_norm_torch


def rotate_(
    q: Tensor,
    k: Tensor,
    cos_sin: Tensor,
    positions: Tensor,
    *,
    norms: tuple[Tensor, Tensor] | None = None,
    eps: float = 1e-6,
) -> None:
    rotate_torch(q, k, cos_sin, positions, norms, eps)


def rotate_torch(
    q: Tensor,
    k: Tensor,
    cos_sin: Tensor,
    positions: Tensor,
    norms: tuple[Tensor, Tensor] | None,
    eps: float,
) -> None:
    cos, sin = cos_sin.index_select(0, positions)[:, None].chunk(2, -1)
    for x, weight in zip((q, k), norms or (None, None), strict=True):
        exact = x.float() if weight is None else add_rms_norm_torch(x.float(), None, weight, eps)[0]
        low, high = exact.chunk(2, -1)
        low_sin = low * sin
        low.mul_(cos).addcmul_(high, sin, value=-1)
        high.mul_(cos).add_(low_sin)
        if exact is not x:
            x.copy_(exact)

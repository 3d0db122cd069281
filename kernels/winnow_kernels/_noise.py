"""Gumbel noise as a pure function of (seed, position, index), alike in Triton and in torch.

The bits are SplitMix64's. A stored run is redrawn from its seeds, so they must never change.
"""

# Triton reads a kernel's annotations as its own types, so most arguments can have none.
# mypy: disable-error-code="no-untyped-def"

from __future__ import annotations

import torch
from torch import Tensor

from winnow_kernels._triton import jit, tl


@jit
def mix(z):
    z += 0x9E3779B97F4A7C15
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9
    z = (z ^ (z >> 27)) * 0x94D049BB133111EB
    return z ^ (z >> 31)


@jit
def gumbel(seed, position, index):
    stream = mix(mix(seed.to(tl.uint64)) + position.to(tl.uint64))
    bits = mix(stream + index.to(tl.uint64) * 0x9E3779B97F4A7C15) >> 41
    return -tl.log(-tl.log((bits.to(tl.float32) + 0.5) * 2.0**-23))  # a GPU's division is inexact


def gumbel_torch(seeds: Tensor, positions: Tensor, count: int) -> Tensor:
    """[rows, count]"""
    streams = mix_torch(mix_torch(seeds) + positions)
    steps = torch.arange(count, device=seeds.device) * _signed(0x9E3779B97F4A7C15)
    bits = _shift(mix_torch(streams[:, None] + steps), 41)
    return -torch.log(-torch.log((bits.float() + 0.5) / 2**23))


def mix_torch(z: Tensor) -> Tensor:
    z = z + _signed(0x9E3779B97F4A7C15)
    z = (z ^ _shift(z, 30)) * _signed(0xBF58476D1CE4E5B9)
    z = (z ^ _shift(z, 27)) * _signed(0x94D049BB133111EB)
    return z ^ _shift(z, 31)


# Torch has no unsigned arithmetic. Signed sums and products have the same bits; shifts do not.
def _signed(constant: int) -> int:
    return constant - 2**64


def _shift(z: Tensor, bits: int) -> Tensor:
    return (z >> bits) & ((1 << 64 - bits) - 1)

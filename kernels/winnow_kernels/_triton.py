"""Triton where it is installed, and enough of a stand-in that the twins import without it."""

from typing import Any

from torch import Tensor

try:
    import triton.language as tl
    from triton import jit

    INSTALLED = True
except ImportError:
    INSTALLED = False
    tl = None

    def jit(function: Any) -> Any:
        return function


__all__ = ["INSTALLED", "cdiv", "jit", "power_of_two", "runs_kernels", "tl"]


def runs_kernels(tensor: Tensor) -> bool:
    return INSTALLED and tensor.is_cuda


def cdiv(size: int, block: int) -> int:
    return -(-size // block)


def power_of_two(size: int) -> int:
    """The least power of two that holds `size`."""
    return 1 << max(size - 1, 0).bit_length()

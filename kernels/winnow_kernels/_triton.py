"""Triton where it is installed, and enough of a stand-in that the twins import without it."""

import importlib.util
import os
from typing import Any

import torch

# Fused multiply-adds, which Triton 3.9 warns of and later releases leave off unless told.
os.environ.setdefault("TRITON_DEFAULT_FP_FUSION", "1")

INSTALLED = importlib.util.find_spec("triton") is not None
tl: Any = importlib.import_module("triton.language") if INSTALLED else None


def jit(function: Any) -> Any:
    """`triton.jit`. An argument called `rows` changes with every batch, so it never recompiles."""
    if not INSTALLED:
        return function
    return importlib.import_module("triton").jit(function, do_not_specialize=["rows"])


def is_hopper(device: torch.device) -> bool:
    """Its matrix instructions read shared memory, which leaves registers for larger tiles."""
    return device.type == "cuda" and torch.cuda.get_device_capability(device)[0] == 9


def cdiv(size: int, block: int) -> int:
    return -(-size // block)


def power_of_two(size: int) -> int:
    """The least power of two that holds `size`."""
    return 1 << max(size - 1, 0).bit_length()


def warps_for(block: int) -> int:
    """For a kernel that holds one whole row: about 16 values a thread."""
    return min(max(block // 512, 1), 16)

"""Triton where it is installed, and enough of a stand-in that the twins import without it."""

import importlib.util
import logging
import os
from functools import cache
from typing import Any

import torch
from torch import Tensor

_INSTALLED = importlib.util.find_spec("triton") is not None
tl: Any = importlib.import_module("triton.language") if _INSTALLED else None


def jit(function: Any) -> Any:
    """`triton.jit`. An argument called `rows` changes with every batch, so it never recompiles."""
    if not _INSTALLED:
        return function
    return importlib.import_module("triton").jit(function, do_not_specialize=["rows"])


@cache
def has_kernels(device: torch.device) -> bool:
    """Triton needs a card from Ampere on, and a C compiler. Without them, the twins run."""
    if not _INSTALLED or device.type != "cuda" or os.environ.get("WINNOW_KERNELS") == "0":
        return False
    if torch.cuda.get_device_capability(device) < (8, 0):
        return False
    try:
        importlib.import_module("triton").runtime.driver.active.get_current_target()
    except Exception as error:  # that built Triton's bridge to the driver, from C
        logging.getLogger("winnow.kernels").warning(
            "Triton cannot start, so slower torch code runs. It needs gcc and Python's headers: %s",
            error,
        )
        return False
    return True


def runs_kernels(tensor: Tensor) -> bool:
    return tensor.is_cuda and has_kernels(tensor.device) and tensor.numel() > 0


def cdiv(size: int, block: int) -> int:
    return -(-size // block)


def power_of_two(size: int) -> int:
    """The least power of two that holds `size`."""
    return 1 << max(size - 1, 0).bit_length()


def warps_for(block: int) -> int:
    """For a kernel that holds one whole row: about 16 values a thread."""
    return min(max(block // 512, 1), 16)

"""Which paths may run in this process. A path is one way of one op, named "op: way"."""

import importlib
import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TypeVar

import torch
from torch import Tensor

from winnow_kernels._triton import INSTALLED

_Way = TypeVar("_Way")
_turned_off: set[str] = set()
_twins_only = ContextVar("twins_only", default=False)


def has_kernels(device: torch.device) -> bool:
    """WINNOW_KERNELS=0 says no. WINNOW_KERNELS=cpu runs them on a CPU, in Triton's interpreter."""
    setting = os.environ.get("WINNOW_KERNELS")
    if not INSTALLED or setting == "0":
        return False
    return _triton_starts(device) if device.type == "cuda" else setting == "cpu"


@cache
def _triton_starts(device: torch.device) -> bool:
    """Triton needs a GPU from Ampere on, and a C compiler."""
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
    return has_kernels(tensor.device) and tensor.numel() > 0 and not _twins_only.get()


def kernels_allowed() -> bool:
    return os.environ.get("WINNOW_KERNELS") != "0" and not _twins_only.get()


def runs_triton(op: str, tensor: Tensor) -> bool:
    """For an op whose only way is one kernel. Where that may not run, its twin does."""
    return runs_kernels(tensor) and is_on(op, "triton")


def is_on(op: str, way: str) -> bool:
    return f"{op}: {way}" not in _turned_off


def still_on(op: str, ways: Mapping[str, _Way]) -> dict[str, _Way]:
    return {name: way for name, way in ways.items() if is_on(op, name)}


def turn_off(paths: Iterable[str]) -> None:
    _turned_off.update(paths)


@contextmanager
def twins_only() -> Iterator[None]:
    token = _twins_only.set(True)
    try:
        yield
    finally:
        _twins_only.reset(token)

"""The ops of cpu.c, where a C compiler with OpenMP can build them. Else the twins run.

On a small batch, the twins' many torch calls take longer than a step's matrix products do.
"""

import ctypes
import os
import subprocess
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from winnow_kernels.switches import kernels_allowed

_FLAGS = ("-O3", "-march=native", "-fopenmp", "-fno-math-errno", "-fno-trapping-math", "-shared")
_library: ctypes.CDLL | None = None


@cache
def build() -> bool:
    """For this process alone, which takes a second or two, and leaves nothing on the disk."""
    global _library
    wide = ["-mprefer-vector-width=512"] * (torch.backends.cpu.get_cpu_capability() == "AVX512")
    with suppress(OSError, subprocess.SubprocessError), tempfile.TemporaryDirectory() as folder:
        source, built = Path(__file__).with_suffix(".c"), f"{folder}/cpu.so"
        command = [os.environ.get("CC", "cc"), *_FLAGS, *wide, "-fPIC", str(source), "-o", built]
        subprocess.run(command, capture_output=True, check=True, timeout=120)
        _library = ctypes.CDLL(built)
    return _library is not None


def runs_c(x: Tensor) -> bool:
    return _library is not None and x.is_cpu and x.dtype == torch.float32 and kernels_allowed()


def constant(name: str) -> int:
    assert _library
    return ctypes.c_int.in_dll(_library, name).value


def call(function: str, *arguments: Tensor | int | float | None) -> None:
    """A tensor is passed as its address, an int as an int64_t, and a float as a double."""
    getattr(_library, function)(*map(_as_c, arguments))


def _as_c(value: Tensor | int | float | None) -> object:
    if isinstance(value, Tensor):
        return ctypes.c_void_p(value.data_ptr())
    if value is None:
        return None
    return ctypes.c_int64(value) if isinstance(value, int) else ctypes.c_double(value)

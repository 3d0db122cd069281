"""This machine's NVIDIA GPUs, found without loading CUDA into this process."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass

import psutil

_NONE_VISIBLE = ("", "-1", "NoDevFiles")  # the last is Slurm's
_MIG_SLICE = re.compile(r"\s+MIG \S*?(\d+)gb\S*\s+Device\s+\d+: \(UUID: (\S+)\)")
_SLICE_SHARE = 0.94  # of the GiB in a slice's name: a 1g.5gb has 4,864 MiB
_ASK_CUDA = """
import ctypes
cuda, size = ctypes.CDLL("libcuda.so.1"), ctypes.c_size_t()
if not cuda.cuInit(0) and not cuda.cuDeviceTotalMem_v2(ctypes.byref(size), 0):
    print(size.value)
"""


@dataclass(frozen=True)
class Gpu:
    """A whole GPU, or a MIG slice of one."""

    name: str  # for CUDA_VISIBLE_DEVICES
    memory: int  # bytes


def local_gpus() -> list[Gpu]:
    """Those that CUDA_VISIBLE_DEVICES names, or else all."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible in _NONE_VISIBLE or not shutil.which("nvidia-smi"):
        return []
    devices = _devices()
    everything = [gpu for _, parts in devices for gpu in parts]
    if visible is None or not everything:
        return everything
    # CUDA gives a process that names a divided GPU its first slice.
    sizes = {alias: parts[0].memory for aliases, parts in devices for alias in aliases}
    sizes |= {gpu.name: gpu.memory for gpu in everything}
    smallest = min(sizes.values())
    names = [name.strip() for name in visible.split(",") if name.strip()]
    return [Gpu(name, sizes.get(name, smallest)) for name in names]


def gpu_bytes() -> int | None:
    """The memory of the smallest of them, or None if there is none."""
    return min((gpu.memory for gpu in local_gpus()), default=None)


def _devices() -> list[tuple[tuple[str, str], list[Gpu]]]:
    """Each physical GPU's index and UUID, with its MIG slices or else itself."""
    query = "--query-gpu=index,uuid,memory.total", "--format=csv,noheader,nounits"
    rows = [line.replace(" ", "").split(",") for line in _lines("nvidia-smi", *query)]
    slices, devices = _mig_slices(), []
    for index, uuid, mebibytes in (row for row in rows if len(row) == 3):
        parts = slices.get(index) or [Gpu(index, _memory(uuid, mebibytes))]
        devices.append(((index, uuid), parts))
    return devices


def _memory(uuid: str, mebibytes: str) -> int:
    if mebibytes.isdigit():
        return int(mebibytes) << 20
    # nvidia-smi says [N/A], as it does for a GPU that shares the machine's memory.
    told = _lines(sys.executable, "-I", "-c", _ASK_CUDA, CUDA_VISIBLE_DEVICES=uuid)
    return int(told[0]) if told else psutil.virtual_memory().total


def _mig_slices() -> dict[str, list[Gpu]]:
    """By their GPU's index."""
    slices: dict[str, list[Gpu]] = {}
    index = ""
    for line in _lines("nvidia-smi", "-L"):
        if whole := re.match(r"GPU (\d+):", line):
            index = whole[1]
        elif part := _MIG_SLICE.match(line):
            memory = int(_SLICE_SHARE * (int(part[1]) << 30))
            slices.setdefault(index, []).append(Gpu(part[2], memory))
    return slices


def _lines(*command: str, **environment: str) -> list[str]:
    """A command's output, or nothing if it fails, as nvidia-smi does with no driver."""
    try:
        env = os.environ | environment
        done = subprocess.run(command, capture_output=True, text=True, env=env, timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return []
    return [] if done.returncode else done.stdout.splitlines()

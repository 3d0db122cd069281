"""A checkpoint's tensors, read one at a time onto a device."""

import math
import pickle
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from safetensors import safe_open

from winnow.config.models import Precision
from winnow.errors import InputError
from winnow.model.checkpoint import fp8_block_sizes, plain_name, weight_files
from winnow_kernels.fp8 import Quantized


def default_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("cpu")


def resolve_dtype(precision: Precision, device: torch.device) -> torch.dtype:
    if precision.dtype != "auto":
        dtype: torch.dtype = getattr(torch, precision.dtype)
        return dtype
    if device.type != "cuda":
        return torch.float32
    return torch.bfloat16 if torch.cuda.get_device_capability(device) >= (8, 0) else torch.float16


class Weights:
    """The files are mapped, not read, so the host never holds a second copy of the model."""

    def __init__(self, folder: Path, device: torch.device, dtype: torch.dtype) -> None:
        self._folder, self._device, self.dtype = folder, device, dtype
        self._readers: dict[str, Callable[[], torch.Tensor]] = {}
        for file in weight_files(folder):
            if file.suffix == ".safetensors":
                opened = safe_open(file, framework="pt")
                names, read = opened.keys(), opened.get_tensor
            else:
                tensors = _unpickle(file)
                names, read = tensors.keys(), tensors.__getitem__
            self._readers |= {plain_name(name): partial(read, name) for name in names}

    def __contains__(self, name: str) -> bool:
        return name in self._readers

    def read(self, name: str, *shape: int) -> torch.Tensor:
        """The tensor of that `plain_name`, which must have `shape` if one is given.

        An FP8 tensor comes back multiplied by its scales.
        """
        tensor = self._stored(name, shape)
        if _is_fp8(tensor):
            return self._dequantised(name, tensor).to(self.dtype)
        # A copy even on a CPU: the file may be overwritten, by training say, while we run.
        return tensor.detach().to(self._device, self.dtype, copy=True)

    def read_fp8(self, name: str, rows: int, columns: int) -> Quantized | None:
        """The checkpoint's own FP8 values, if they have one scale a row, or one in all."""
        values = self._stored(name, (rows, columns))
        if values.dtype != torch.float8_e4m3fn or not _by_row(scales := self._scales(name), rows):
            return None
        return Quantized(values.to(self._device, copy=True), scales.view(-1, 1).expand(rows, 1))

    def _stored(self, name: str, shape: tuple[int, ...]) -> torch.Tensor:
        if name not in self._readers:
            raise InputError(f"{self._folder}: the weights have no {name}")
        tensor = self._readers[name]()
        if shape and tensor.shape != shape:
            found = tuple(tensor.shape)
            raise InputError(f"{self._folder}: {name} is {found}, but config.json says {shape}")
        return tensor

    def _scales(self, name: str) -> torch.Tensor:
        # Despite its name, `weight_scale_inv` multiplies too.
        stored = f"{name}_scale_inv" if f"{name}_scale_inv" in self else f"{name}_scale"
        if stored not in self:
            raise InputError(f"{self._folder}: {name} is in FP8, and has no {stored}")
        return self._readers[stored]().to(self._device, torch.float32, copy=True)

    def _dequantised(self, name: str, values: torch.Tensor) -> torch.Tensor:
        scales, (rows, columns) = self._scales(name), values.shape
        if _by_row(scales, rows):
            return values.to(self._device).float().mul_(scales.view(-1, 1))
        for height, width in fp8_block_sizes(self._folder):
            if scales.shape == (math.ceil(rows / height), math.ceil(columns / width)):
                each = scales.repeat_interleave(height, 0).repeat_interleave(width, 1)
                return values.to(self._device).float().mul_(each[:rows, :columns])
        raise InputError(
            f"{self._folder}: {name}_scale is {tuple(scales.shape)}, which does not fit "
            f"{(rows, columns)} in the blocks that config.json names"
        )


def _is_fp8(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() and tensor.itemsize == 1


def _by_row(scales: torch.Tensor, rows: int) -> bool:
    return scales.numel() == 1 or scales.shape in ((rows,), (rows, 1))


def _unpickle(file: Path) -> dict[str, torch.Tensor]:
    try:
        return dict(torch.load(file, map_location="cpu", weights_only=True, mmap=True))
    except pickle.UnpicklingError:
        raise InputError(f"{file} holds more than tensors, and loading it could run code") from None

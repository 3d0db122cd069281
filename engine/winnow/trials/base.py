"""What the trials share: the model's widths, seeded inputs, and a verdict by the worst row."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeVar

import torch
from torch import Tensor

from winnow.model.selftest import Result, Subject
from winnow.model.shape import Shape

Trial = tuple[str, Callable[[], Result]]
_T = TypeVar("_T")


@dataclass(frozen=True)
class Setting:
    subject: Subject
    shape: Shape
    device: torch.device
    dtype: torch.dtype

    @classmethod
    def of(cls, subject: Subject) -> Self:
        device = torch.device(subject.device)
        if device.type == "cuda":
            torch.cuda.set_device(device)
        return cls(subject, Shape.read(Path(subject.folder)), device, getattr(torch, subject.dtype))

    def sized(self, on_gpu: _T, interpreted: _T) -> _T:
        """Triton's interpreter takes milliseconds for each program, so it gets small inputs."""
        return on_gpu if self.device.type == "cuda" else interpreted

    def randn(self, *shape: int, scale: float = 1.0) -> Tensor:
        return torch.randn(shape, device=self.device, dtype=self.dtype).mul_(scale)

    def randint(self, below: int, *shape: int) -> Tensor:
        return torch.randint(below, shape, device=self.device)


def judged(errors: Tensor, allowed: float) -> Result:
    """`errors` has one number a row. NaN never passes."""
    worst = float(errors.nan_to_num(torch.inf, torch.inf).max())
    detail = f"its worst row is off by {worst:.2g}, where {allowed:g} is allowed"
    return Result("passed" if worst <= allowed else "failed", detail)

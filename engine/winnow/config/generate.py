"""Settings of the problem generator."""

from dataclasses import dataclass
from typing import Literal

from winnow.config.base import Settings, setting
from winnow.errors import InputError


@dataclass(frozen=True, kw_only=True)
class GenerateConfig(Settings):
    count: int = setting(1000, "How many problems.", least=1)
    seed: int = setting(0, "The same seed gives the same problems.", least=0)
    split: Literal["train", "test"] = setting(
        "train", "No problem is in both splits, whatever the seeds."
    )
    kind: tuple[str, ...] = setting((), "Only this kind or subject. May be repeated.")
    min_level: int = setting(1, "The easiest level.", least=1, most=5)
    max_level: int = setting(5, "The hardest level.", least=1, most=5)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min_level > self.max_level:
            raise InputError("--min-level must not be above --max-level")

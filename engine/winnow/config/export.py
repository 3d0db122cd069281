"""Settings of an export."""

from dataclasses import dataclass
from typing import Literal

from winnow.config.base import Settings, setting
from winnow.config.data import FileConfig

DEFAULT_KEEP = 4


@dataclass(frozen=True, kw_only=True)
class ExcludeConfig(Settings):
    exclude: tuple[str, ...] = setting(
        (),
        "Leave out problems that overlap this test set: a benchmark such as math500, or a file. "
        "May be repeated.",
    )
    exclude_threshold: float = setting(
        0.5, "An overlap is more than this share of word 8-grams; 1 is all.", least=0, most=1
    )


@dataclass(frozen=True, kw_only=True)
class ExportConfig(ExcludeConfig, FileConfig):
    format: Literal["sft", "dpo", "best", "critic", "pass-rates"] = setting(
        "sft", "What to write: see the manual's page on rejection sampling."
    )
    keep: int | None = setting(
        None, "Most solutions or pairs a problem. [default: 4 solutions, 1 pair]", least=1
    )
    scorer: str | None = setting(
        None, "Whose scores to use. [default: the job's judge, else the latest scorer]"
    )
    min_score: float | None = setting(
        None, "The least score of a kept solution. [default: 7 for a critic or judge, else none]"
    )
    min_gap: float = setting(0.0, "The least gap in score between chosen and rejected.", least=0)
    dedupe: Literal["text", "equations"] = setting(
        "text", "Duplicates have the same text but for white space, or the same equations."
    )
    favour_hard: bool = setting(
        False, "Keep fewer from a problem the more often it is solved.", aliases=("--favor-hard",)
    )
    carry: tuple[str, ...] = setting((), "Add this column of the problems. May be repeated.")

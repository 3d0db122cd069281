"""Settings of a maths benchmark."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from winnow.config.base import Settings, setting
from winnow.errors import InputError


@dataclass(frozen=True)
class Benchmark:
    title: str
    source: str  # a Hub data set, or the address of a file
    size: int  # problems in the whole test set
    sha256: str | None = None  # of the file at that address
    fingerprint: str | None = None  # of its problems, where copies of another version are about


_ENTRIES = tomllib.loads(Path(__file__).with_name("benchmarks.toml").read_text("utf-8"))
BENCHMARKS = {name: Benchmark(**entry) for name, entry in _ENTRIES.items()}


@dataclass(frozen=True, kw_only=True)
class EvalConfig(Settings):
    data: str | None = setting(None, "The problems: a file or folder. [default: from the Hub]")
    style: Literal["steps", "answer"] = setting(
        "steps", "Ask for the working step by step, or for the answer alone."
    )
    shots: int = setting(0, "Solved examples to put before each problem.", least=0)
    shots_from: str | None = setting(None, "A file of examples. [default: eight built-in ones]")
    hint: float = setting(
        0.0, "Show this share of the reference solution, stopping before its box.", least=0, most=1
    )
    confidence: bool = setting(False, "Report the AUROC of the model's confidence in its answer.")
    model_size: float | None = setting(
        None, "Billions of parameters, to plot a model that is behind an API.", above=0
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.shots_from and not self.shots:
            raise InputError("--shots-from needs --shots, the number of examples to take")


@dataclass(frozen=True, kw_only=True)
class TableConfig(Settings):
    model: tuple[str, ...] = setting(
        (), "A model as `winnow run` takes it, or NAME=MODEL. May be repeated."
    )
    benchmark: tuple[str, ...] = setting(
        (), "A benchmark's name, a file of your own, or NAME=FILE. May be repeated."
    )
    baseline: str | None = setting(None, "The model to compare with. [default: the first]")

    def __post_init__(self) -> None:
        super().__post_init__()
        if bool(self.model) != bool(self.benchmark):
            raise InputError(
                "give both --model and --benchmark, or neither to only write the table"
            )


NOT_FOR_TABLES = ("data", "confidence", "model_size")  # of `EvalConfig`

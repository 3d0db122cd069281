"""Settings of an export."""

import re
from dataclasses import dataclass
from typing import Any, Literal

from winnow.config.base import Settings, declared, flag, setting
from winnow.config.data import FileConfig
from winnow.config.overlap import ExcludeConfig
from winnow.errors import InputError

DEFAULT_KEEP = 4
NO_SCORER = "none"

Format = Literal["sft", "dpo", "best", "candidates", "verl", "prompts", "pass-rates", "critic"]
Thinking = Literal["auto", "inline", "field", "none"]

PROBLEM_FORMATS = ("verl", "prompts", "pass-rates")  # whose rows are problems, not solutions

_OF_PROBLEMS = {"carry", "filter", "min_pass_rate", "max_pass_rate"}
_OF_ONE = {
    *_OF_PROBLEMS,
    *("min_score", "prefer", "min_tokens", "max_tokens"),
    *("require", "reject", "one_language", "thinking"),
}
_OF_SEVERAL = {*_OF_ONE, "keep", "dedupe", "favour_hard"}
_FOR_TRAINING = {"student", "chat_template_kwargs", "trust_remote_code", "trainer"}
_USED_BY: dict[str, set[str]] = {
    **dict.fromkeys(PROBLEM_FORMATS, _OF_PROBLEMS),
    "candidates": _OF_SEVERAL,
    "sft": {*_OF_SEVERAL, *_FOR_TRAINING},
    "dpo": {*_OF_SEVERAL, *_FOR_TRAINING, "min_gap"},
    "best": _OF_ONE,
    "critic": set(),
}


@dataclass(frozen=True, kw_only=True)
class ChoiceConfig(ExcludeConfig, FileConfig):
    """What is kept."""

    keep: int | None = setting(
        None,
        "Maximum solutions or pairs per problem. "
        "[default: the job's --until-correct, or 4; for dpo and best, 1]",
        least=1,
    )
    prefer: Literal["best", "shortest", "longest", "diverse"] = setting(
        "best", "Which of a problem's good solutions to keep. best takes the highest scores."
    )
    scorer: str | None = setting(
        None,
        "Whose scores to use, or none for verdicts alone. "
        "[default: the job's judge, else the latest scorer]",
    )
    min_score: float | None = setting(
        None,
        "Minimum score of a kept solution. [default: the job's own; else 7 for a critic or judge]",
    )
    min_tokens: int | None = setting(None, "Minimum tokens in a kept solution.", least=0)
    max_tokens: int | None = setting(None, "Maximum tokens in a kept solution.", least=1)
    min_pass_rate: float | None = setting(
        None, "Take only problems that are solved at least this often.", least=0, most=1
    )
    max_pass_rate: float | None = setting(
        None, "Take only problems that are solved at most this often.", least=0, most=1
    )
    require: tuple[str, ...] = setting(
        (), "Keep only solutions that match this regular expression. May be repeated."
    )
    reject: tuple[str, ...] = setting(
        (), "Drop solutions that match this regular expression. May be repeated."
    )
    one_language: bool = setting(
        False, "Drop solutions that switch to another script than their problem's."
    )
    filter: str | None = setting(
        None,
        "Your own filter, as module:function or file.py:function, given a row as a dict.",
        function=True,
    )
    dedupe: Literal["text", "equations"] = setting(
        "text", "Find duplicates by their text without white space, or by their equations."
    )
    favour_hard: bool = setting(
        False, "Scale --keep by each problem's failure rate, keeping at least one."
    )
    thinking: Thinking = setting(
        "auto", "Where thinking goes; auto is inline, or as the template of --for takes it."
    )
    carry: tuple[str, ...] = setting(
        (), "Add a column: one of the source's, or tokens, or pass_rate. May be repeated."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for bounded in "tokens", "pass_rate":
            least, most = getattr(self, f"min_{bounded}"), getattr(self, f"max_{bounded}")
            if least is not None and most is not None and least > most:
                raise InputError(f"{flag(f'min_{bounded}')} is above {flag(f'max_{bounded}')}")
        for name, pattern in [(n, one) for n in ("require", "reject") for one in getattr(self, n)]:
            try:
                re.compile(pattern)
            except (re.error, TypeError) as error:
                raise InputError(f"--{name} {pattern}: no regular expression: {error}") from None

    @property
    def bounds_pass_rate(self) -> bool:
        return self.min_pass_rate is not None or self.max_pass_rate is not None


@dataclass(frozen=True, kw_only=True)
class _Format(Settings):
    """Apart, so that it comes first in --help."""

    format: Format = setting("sft", "What each row holds; see docs/exports.md.")


@dataclass(frozen=True, kw_only=True)
class ExportConfig(ChoiceConfig, _Format):
    min_gap: float = setting(0.0, "Minimum gap in score between chosen and rejected.", least=0)
    student: str | None = setting(
        None,
        "The model to be trained. Rows are checked against its chat template, and their tokens "
        "counted.",
        aliases=("--for",),
    )
    chat_template_kwargs: dict[str, Any] = setting(
        {}, 'JSON for the chat template of --for, such as {"reasoning_effort": "high"}.'
    )
    trust_remote_code: bool = setting(False, "Run the tokenizer's code that comes with --for.")
    trainer: Literal["trl", "llama-factory", "axolotl"] = setting(
        "trl", "Write sft and dpo rows in this trainer's layout."
    )
    shard_size: float = setting(500.0, "Megabytes of each Parquet file in a folder.", above=0)
    license: str | None = setting(None, "The licence in a folder's data card, such as mit.")
    push_to_hub: str | None = setting(
        None, "Upload the folder to this data set on the Hugging Face Hub: OWNER/NAME."
    )
    public: bool = setting(False, "Make that data set public, if it is new. [default: private]")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in sorted(self.changed().keys() & _USED_BY["dpo"] - _USED_BY[self.format]):
            given = "--for" if name == "student" else flag(name)
            raise InputError(f"{given} does not apply to --format {self.format}")
        if self.trainer == "llama-factory" and self.thinking == "field":
            raise InputError("LLaMA-Factory never reads thinking from a field: drop --thinking")
        if self.trainer == "llama-factory" and self.student:
            raise InputError("LLaMA-Factory renders rows with its own templates: drop --for")
        for name in ("chat_template_kwargs", "trust_remote_code"):
            if getattr(self, name) and not self.student:
                raise InputError(f"{flag(name)} needs --for")
        if self.public and self.push_to_hub is None:
            raise InputError("--public needs --push-to-hub")
        if self.push_to_hub is not None and not re.fullmatch(r"[\w.-]+/[\w.-]+", self.push_to_hub):
            raise InputError(f"--push-to-hub must be OWNER/NAME, not {self.push_to_hub!r}")

    def changed(self) -> dict[str, object]:
        """The settings that are not at their defaults."""
        values = ((one, getattr(self, one.name)) for one in declared(type(self)))
        return {one.name: value for one, value in values if value != one.default}

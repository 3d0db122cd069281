"""Settings for reading problems and candidates."""

from dataclasses import dataclass
from typing import Literal

from winnow.config.base import Settings, setting
from winnow.encoding import check_encoding


@dataclass(frozen=True, kw_only=True)
class FileConfig(Settings):
    """The base of every group of settings whose command reads the user's files."""

    encoding: str | None = setting(None, "The input's encoding, such as gbk. [default: detected]")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.encoding is not None:
            check_encoding(self.encoding)


@dataclass(frozen=True, kw_only=True)
class DataConfig(FileConfig):
    id_column: str | None = setting(None, "The column of problem ids, or none for a hash.")
    problem_column: str | None = setting(None, "The column of problems.")
    reference_column: str | None = setting(None, "The column of references, or none.")
    system_column: str | None = setting(None, "The column of system prompts, or none.")
    context_column: tuple[str, ...] = setting(
        (), "A column to put before the problem, or none. May be repeated."
    )
    options_column: tuple[str, ...] = setting(
        (), "The column of a problem's options, or none. Repeat it if each option has a column."
    )
    option_reference: Literal["value", "index-from-0", "index-from-1"] | None = setting(
        None,
        "What a numeric reference means when the problem has options. [default: the one that fits]",
    )
    reference_list: Literal["parts", "alternatives"] | None = setting(
        None,
        "Whether a list of references is parts of one answer, or alternatives. [default: "
        "parts, unless all are equal]",
    )
    image_column: str | None = setting(
        None, "The column of pictures, whose problems are left out; none keeps them."
    )
    skip_bad_rows: int | None = setting(None, "Leave out and list up to N bad rows.", least=0)
    decimal_comma: bool | None = setting(
        None, "Read the comma in a reference such as 0,5 as a decimal point."
    )
    limit: int | None = setting(None, "Use only the first N problems of each source.", least=1)


@dataclass(frozen=True, kw_only=True)
class CandidatesConfig(Settings):
    model_column: str | None = setting(None, "The column that names a candidate's model, or none.")
    model_name: str | None = setting(None, "The model to record for candidates that name none.")
    response_column: str | None = setting(None, "The column of candidates: text, or a list.")
    score_column: str | None = setting(None, "A column of scores to import with them, or none.")
    fenced_calls: bool = setting(
        False, "Read python and output blocks as tool calls and their results."
    )

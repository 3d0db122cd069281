"""Settings for reading problems and candidates."""

from dataclasses import dataclass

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
    decimal_comma: bool | None = setting(None, "Whether a reference such as 0,5 means a half.")
    limit: int | None = setting(None, "Take only the first so many problems.", least=1)


@dataclass(frozen=True, kw_only=True)
class CandidatesConfig(Settings):
    response_column: str | None = setting(None, "The column of candidates: text, or a list.")
    score_column: str | None = setting(None, "A column of scores to import with them, or none.")

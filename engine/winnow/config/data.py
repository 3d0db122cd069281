"""Settings for reading problems and candidates."""

from dataclasses import dataclass

from winnow.config.base import Settings, setting


@dataclass(frozen=True, kw_only=True)
class DataConfig(Settings):
    id_column: str | None = setting(None, "The column of problem ids, or none for a hash.")
    problem_column: str | None = setting(None, "The column of problems.")
    reference_column: str | None = setting(None, "The column of references, or none.")
    decimal_comma: bool | None = setting(None, "Whether a reference such as 0,5 means a half.")
    limit: int | None = setting(None, "Take only the first so many problems.", least=1)


@dataclass(frozen=True, kw_only=True)
class CandidatesConfig(Settings):
    response_column: str | None = setting(None, "The column of candidates: text, or a list.")
    score_column: str | None = setting(None, "A column of scores to import with them, or none.")

"""Settings of the user's corrections to a run."""

from dataclasses import dataclass

from winnow.config.base import setting
from winnow.config.data import FileConfig


@dataclass(frozen=True, kw_only=True)
class CorrectConfig(FileConfig):
    accept: tuple[str, ...] = setting(
        (),
        "Mark the answer of candidate PROBLEM_ID:INDEX as correct, and so every equal answer to "
        "that problem. May be repeated.",
    )
    reject: tuple[str, ...] = setting((), "As --accept, but mark the answer as incorrect.")
    withdraw: tuple[str, ...] = setting((), "As --accept, but take your verdict or label back.")
    labels: str | None = setting(
        None, "A file of your own verdicts: problem_id, index, and correct as true or false."
    )
    drop: tuple[str, ...] = setting((), "Drop the problem with this id. May be repeated.")
    drop_from: str | None = setting(None, "Drop each problem_id that this file lists.")
    restore: tuple[str, ...] = setting(
        (), "Let the next job sample this dropped problem again. May be repeated."
    )

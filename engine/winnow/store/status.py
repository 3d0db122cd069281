"""status.json: how far the latest job is."""

import dataclasses
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from winnow.atomic import replace_text
from winnow.store.files import is_being_written

_NAME, _UNFINISHED = "status.json", "unfinished.json"


@dataclass
class Status:
    # "interrupted" is a job that stopped early; "incomplete" one that ended with failures to retry.
    state: Literal["running", "complete", "incomplete", "interrupted"] = "running"
    problems: int = 0
    problems_done: int = 0
    planned: int = 0  # the most candidates that the job may draw
    done: dict[str, int] = field(default_factory=dict)  # results so far, by stage
    rates: dict[str, float] = field(default_factory=dict)  # results a second, by stage
    tokens: int = 0  # of the stored samples
    tokens_in_flight: int = 0  # of the samples that are still being drawn
    tokens_per_second: float = 0.0
    failures: int = 0
    seconds: float = 0.0

    def save(self, folder: Path) -> None:
        # It is written every second, and is only a hint.
        replace_text(folder / _NAME, json.dumps(dataclasses.asdict(self)) + "\n", durable=False)

    @classmethod
    def load(cls, folder: Path) -> "Status | None":
        partial = bool(unfinished_sources(folder))
        try:
            status = cls(**json.loads((folder / _NAME).read_text()))
        except (OSError, ValueError, TypeError):
            if not partial:
                return None
            status = cls()
        if partial or status.state == "running":
            status.state = "running" if is_being_written(folder) else "interrupted"
        return status


def unfinished_sources(folder: Path) -> list[str]:
    """The names of the runs and files that a merge or an import has brought in only in part.

    They are kept apart from the status, which any later job replaces.
    """
    try:
        return list(map(str, json.loads((folder / _UNFINISHED).read_text())))
    except (OSError, ValueError, TypeError):
        return []


def save_unfinished_sources(folder: Path, names: Iterable[str]) -> None:
    if listed := list(dict.fromkeys(names)):
        replace_text(folder / _UNFINISHED, json.dumps(listed) + "\n")
    else:
        (folder / _UNFINISHED).unlink(missing_ok=True)


def unfinished_note(folder: Path) -> str | None:
    if not (names := unfinished_sources(folder)):
        return None
    return f"it may lack part of {', '.join(names)}, until that merge or import is repeated"

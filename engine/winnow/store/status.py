"""status.json: how far the latest job is."""

import dataclasses
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from winnow.store.files import is_locked

_NAME = "status.json"


@dataclass
class Status:
    # "interrupted" is a job that stopped early; "incomplete" one that ended with failures to retry.
    state: Literal["running", "complete", "incomplete", "interrupted"] = "running"
    problems: int = 0
    problems_done: int = 0
    planned: int = 0  # the most candidates that the job may draw
    done: dict[str, int] = field(default_factory=dict)  # results so far, by stage
    rates: dict[str, float] = field(default_factory=dict)  # results a second, by stage
    tokens: int = 0
    tokens_per_second: float = 0.0
    failures: int = 0
    seconds: float = 0.0

    def save(self, folder: Path) -> None:
        draft = folder / f".{_NAME}.tmp"  # not synced: it is written every second, and is a hint
        draft.write_text(json.dumps(dataclasses.asdict(self)) + "\n")
        draft.replace(folder / _NAME)

    @classmethod
    def load(cls, folder: Path) -> "Status | None":
        try:
            status = cls(**json.loads((folder / _NAME).read_text()))
        except (OSError, ValueError, TypeError):
            return None
        if status.state == "running" and not is_locked(folder):
            status.state = "interrupted"
        return status

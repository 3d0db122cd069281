"""manifest.json: what made a run."""

import dataclasses
import json
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, TypedDict

from winnow import __version__
from winnow.atomic import replace_text
from winnow.errors import InputError

FORMAT = 3
NAME = "manifest.json"
# What a run folder may hold, beside its tables.
OWN_NAMES = {
    *(NAME, "status.json", "unfinished.json", "matches.csv", ".lock", ".dirty"),
    *("retired", "damaged", "partial", "spend", "batches", "test_sets"),
}

Identity = dict[str, Any]  # JSON: everything about a maker that changes its results


MakerKind = Literal["scorers", "judges", "verifiers"]


class StoredPlan(TypedDict):
    """A command's plan, less its keys, limits and placement."""

    source: str  # the name of the file that it read
    settings: dict[str, Any]  # named as in a config file
    names: dict[str, str]  # that its graders' rows go by, by role


@dataclass
class Manifest:
    format: int = FORMAT
    winnow_version: str = __version__
    created: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))
    sources: list[Identity] = field(default_factory=list)  # the data files read
    # The model (its identity under "model"), prompt, decoding and seed. None in an imported run.
    sampling: Identity | None = None
    # What the latest job was asked for: n, the stopping rule, token_budget, score_only, search.
    job: dict[str, Any] = field(default_factory=dict)
    plans: dict[str, StoredPlan] = field(default_factory=dict)  # by command; the latest is last
    checker: str | None = None  # the one whose verdicts count
    scorers: dict[str, Identity] = field(default_factory=dict)  # the default one is last
    judges: dict[str, Identity] = field(default_factory=dict)
    verifiers: dict[str, Identity] = field(default_factory=dict)  # models that give verdicts
    dropped: list[str] = field(default_factory=list)  # the ids of problems that the user dropped
    dropped_at: dict[str, float] = field(default_factory=dict)  # or restored, by problem id
    # A row with no id is named by a hash of its reference too. By that name, the id that a row with
    # a corrected reference keeps.
    aliases: dict[str, str] = field(default_factory=dict)
    # The latest source's columns, for exports that give them back: a `SourceColumns`.
    columns: dict[str, Any] | None = None
    # Every test set that a job has checked the run against. Their problems are in test_sets/.
    test_sets: list[dict[str, Any]] = field(default_factory=list)
    excluded: list[dict[str, Any]] = field(default_factory=list)  # by the latest job's --exclude
    sessions: list[dict[str, Any]] = field(default_factory=list)  # each job's backend and times
    notes: dict[str, Any] = field(default_factory=dict)  # kept by benchmarks and judges

    @property
    def model(self) -> str | None:
        """The name of the model that the run samples from."""
        name: str | None = (self.sampling or {}).get("model", {}).get("name")
        return name

    @property
    def max_tokens(self) -> int | None:
        return (self.sampling or {}).get("max_tokens")

    def judges_by(self, *rubrics: str) -> list[str]:
        return [name for name, about in self.judges.items() if about.get("rubric") in rubrics]

    @property
    def grading_judges(self) -> list[str]:
        """Not those that settle undecided answers, nor those that pick one."""
        others = self.judges_by("equivalence", "select")
        return [name for name in self.judges if name not in others]

    def table_of(self, maker: str | None) -> str:
        """The table that holds this judge's or scorer's rows."""
        return "judgments" if maker in self.judges else "scores"

    def sees_reference(self, maker: str) -> bool:
        """Whether this scorer or judge is shown the reference. Reward models never are."""
        about = self.scorers.get(maker)
        if about is None:
            return maker not in self.judges_by("select")
        return about.get("readout") == "critic" and not about.get("hide_reference")

    def register(self, kind: MakerKind, name: str, identity: Identity) -> str:
        """The name that this maker's rows go by: its earlier one, else `name`, `name#2`, ..."""
        makers: dict[str, Identity] = getattr(self, kind)
        identity = json.loads(json.dumps(identity))
        same = [known for known, about in makers.items() if not differences(about, identity)]
        taken = {*self.scorers, *self.judges, *self.verifiers}
        names = [name, *(f"{name}#{number}" for number in range(2, len(taken) + 2))]
        name = same[0] if same else next(free for free in names if free not in taken)
        makers[name] = makers.pop(name, identity)  # last, so the default
        return name

    def save(self, folder: Path) -> None:
        replace_text(folder / NAME, json.dumps(dataclasses.asdict(self), indent=1) + "\n")

    @classmethod
    def load(cls, folder: Path) -> "Manifest":
        if not is_run(folder):
            cause = f"it has no {NAME}" if folder.exists() else "no such folder"
            if folder.is_file():
                cause = "it is a file. Give problems to `winnow run`, solutions to `winnow score`"
            raise InputError(f"{folder} is not a run: {cause}")
        try:
            values = json.loads((folder / NAME).read_text(encoding="utf-8"))
            if values["format"] <= FORMAT:
                return cls(**values)
        except (ValueError, TypeError, KeyError) as error:
            raise InputError(f"{folder / NAME} is damaged, or not winnow's: {error}") from None
        raise InputError(f"{folder} has run format {values['format']}: it needs a newer winnow")


def is_run(path: str | Path) -> bool:
    return (Path(path) / NAME).is_file()


def check_place(path: Path) -> None:
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file, and a run is a folder")
    if path.exists() and not is_run(path) and any(path.glob("[!.]*")):
        raise InputError(f"{path} holds other files and is not a run: name a new or empty folder")


def differences(old: Identity, new: Identity, lead: str = "") -> list[str]:
    """One line for each value that changed. A key that is missing counts as unset."""
    lines = []
    for key in dict.fromkeys([*old, *new]):
        was, now = old.get(key), new.get(key)
        if key == "model" and isinstance(was, dict) and isinstance(now, dict):
            # The same weights may be reached by another path.
            if was.get("fingerprint", was) != now.get("fingerprint", now):
                lines += differences(was, now, "model ")
        elif was != now and not (_unset(was) and _unset(now)):
            lines.append(f"{lead}{key}: {was!r} in the run, {now!r} now")
    return lines


def _unset(value: Any) -> bool:
    return value is None or value is False or value in ([], {})

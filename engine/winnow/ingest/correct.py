"""The user's own corrections to a run: verdicts, and problems to drop."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from winnow.config.correcting import CorrectConfig
from winnow.data import Row, read_rows
from winnow.data.cells import as_text, is_blank
from winnow.data.columns import cell, find, listing
from winnow.errors import InputError
from winnow.records import Check, Subject, Verdict
from winnow.selection.labels import CandidateFinder, read_truth
from winnow.store import Manifest, Run, RunWriter
from winnow.store.corrections import positions_of

log = logging.getLogger(__name__)

_REASON = "the user's label"


@dataclass
class Corrected:
    run: str
    labels: int = 0  # verdicts that are now the user's
    changed: int = 0  # of those, the ones that say something else than before
    dropped: int = 0  # problems
    restored: int = 0


def correct_run(
    path: str | Path, config: CorrectConfig, labels: Iterable[Mapping[str, Any]] | None = None
) -> Corrected:
    """`labels` stand for a file of them. Everything is checked before anything is written."""
    if labels is None and not (config.labels or config.drop or config.drop_from or config.restore):
        raise InputError("nothing to do: give --labels, --drop, --drop-from or --restore")
    Manifest.load(Path(path))  # a mistyped path must not become a new run
    if labels is None:
        rows = read_rows(config.labels, config.encoding) if config.labels else iter(())
    else:
        rows = (_row(one, f"label {number}") for number, one in enumerate(labels, 1))
    with RunWriter(path) as writer:
        run, dropped = writer.read(), set(writer.manifest.dropped)
        overrides, changed = _overrides(run, rows)
        drop = [name for name in dict.fromkeys(_to_drop(config)) if name not in dropped]
        positions_of(run, drop)
        for name in (name for name in config.restore if name not in dropped):
            raise InputError(f"--restore: no problem {name!r} was dropped from {path}")
        writer.override_checks(overrides)
        writer.drop_problems(drop)
        restored = set(config.restore)
        writer.restore_problems(restored)
    return Corrected(str(path), len(overrides), changed, len(drop), len(restored))


def _row(label: object, where: str) -> Row:
    if not isinstance(label, Mapping):
        raise InputError(f"{where} must be a dict of columns, not {type(label).__name__}")
    return Row(dict(label), where)


def _to_drop(config: CorrectConfig) -> Iterator[str]:
    yield from config.drop
    for row in read_rows(config.drop_from, config.encoding) if config.drop_from else ():
        name = as_text(cell(row, find(row, ["problem_id", "unique_id", "id"])))
        if name is None or is_blank(name):
            raise row.error(f"a problem to drop needs its problem_id; {listing(row)}")
        yield name.strip()


def _overrides(run: Run, rows: Iterable[Row]) -> tuple[list[tuple[Subject, Check]], int]:
    """The user's checks, and how many of them change a verdict."""
    finder, verdicts, unlabelled = CandidateFinder(run), dict[int, Verdict](), None
    passed_over = None
    for row in rows:
        if (right := _label(row)) is None:
            unlabelled = unlabelled or row
        elif (place := finder.find(row)) is None:
            passed_over = passed_over or row
        else:
            verdict: Verdict = "correct" if right else "incorrect"
            if verdicts.setdefault(place, verdict) != verdict:
                raise row.error("this candidate has the opposite label in an earlier row")
    if passed_over and not verdicts:
        log.warning(
            "no label is for %s: each names another run under `run`, or a dropped problem", run.path
        )
    elif unlabelled and not verdicts:
        raise unlabelled.error(f"no row has true or false under correct; {listing(unlabelled)}")
    if not verdicts:
        return [], 0
    outcomes = run.outcomes().take(np.array(list(verdicts)))
    answers = run.view("checks").read(["answer"])["answer"].take(outcomes["check_row"])
    overrides, changed = [], 0
    for facts, answer, verdict in zip(
        outcomes.to_pylist(), answers, verdicts.values(), strict=True
    ):
        # The answer stays, so that the candidate still votes.
        check = Check(verdict, answer.as_py(), _REASON, facts["answer_key"], "user")
        overrides.append(((facts["problem_id"], facts["index"], facts["text_hash"]), check))
        changed += facts["verdict"] != verdict
    return overrides, changed


def _label(row: Row) -> bool | None:
    """In a table that winnow wrote, `verdict` is winnow's own, and may be out of date."""
    ours = find(row, ["decided_by"]) is not None
    return read_truth(row, find(row, ["correct"] if ours else ["correct", "verdict"]))

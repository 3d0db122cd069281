"""The user's own corrections to a run: verdicts, and problems to drop."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from winnow.config.correcting import CorrectConfig
from winnow.data import Row, read_rows
from winnow.data.cells import as_text, is_blank
from winnow.data.columns import cell, find, listing
from winnow.errors import InputError
from winnow.ingest.equal_answers import equal_answers
from winnow.records import Verdict, digest
from winnow.selection.labels import CandidateFinder, read_truth
from winnow.store import Manifest, Run, RunWriter
from winnow.store.corrections import positions_of
from winnow.store.overrides import CheckRow, StoredCheck, as_table, stored_checks

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Decision:
    """The user's verdict on a candidate's answer, and so on the equal answers to its problem."""

    problem_id: str
    index: int
    verdict: Literal["correct", "incorrect"] | None  # None withdraws the user's verdict
    seen: str | None = None  # `what_is_seen`, where the run may have changed since the user looked


@dataclass
class Corrected:
    run: str
    labels: int = 0  # verdicts that are now the user's
    changed: int = 0  # of those, the ones that say something else than before
    dropped: int = 0  # problems
    restored: int = 0
    withdrawn: int = 0  # verdicts
    unchecked: int = 0  # of those, the ones whose candidate the next job must check again


def what_is_seen(one: StoredCheck) -> str:
    """A hash of the candidate's text and the reference."""
    return digest(one.subject[2], one.problem.reference or "")


def correct_run(
    path: str | Path,
    config: CorrectConfig,
    labels: Iterable[Mapping[str, Any]] | None = None,
    decisions: Sequence[Decision] = (),
) -> Corrected:
    """`labels` stand for a file of them. Everything is checked before anything is written."""
    decisions = [*decisions, *_decisions_in(config)]
    about_problems = config.drop or config.drop_from or config.restore
    if labels is None and not (config.labels or decisions or about_problems):
        raise InputError(
            "nothing to do: give --accept, --reject, --withdraw, --labels, --drop, --drop-from "
            "or --restore"
        )
    Manifest.load(Path(path))  # a mistyped path must not become a new run
    if labels is None:
        rows = read_rows(config.labels, config.encoding) if config.labels else iter(())
    else:
        rows = (_row(one, f"label {number}") for number, one in enumerate(labels, 1))
    with RunWriter(path) as writer:
        run, dropped = writer.read(), set(writer.manifest.dropped)
        checks = dict(_decided(run, decisions)) | dict(_labelled(run, rows))
        done = _counted(run, checks)
        drop = [name for name in dict.fromkeys(_to_drop(config)) if name not in dropped]
        positions_of(run, drop)
        if unknown := [name for name in config.restore if name not in dropped]:
            raise InputError(f"--restore: no problem {unknown[0]!r} was dropped from {path}")
        writer.replace_rows("checks", as_table(checks.values()))
        writer.drop_problems(drop)
        restored = set(config.restore)
        writer.restore_problems(restored)
    done.dropped, done.restored = len(drop), len(restored)
    return done


def _decisions_in(config: CorrectConfig) -> Iterator[Decision]:
    verdicts: dict[str, Literal["correct", "incorrect"] | None]
    verdicts = {"accept": "correct", "reject": "incorrect", "withdraw": None}
    for flag, verdict in verdicts.items():
        for key in getattr(config, flag):
            name, _, index = str(key).rpartition(":")
            if not (name and index.isdecimal()):
                raise InputError(f"--{flag} takes a problem's id and an index, as in p17:3: {key}")
            yield Decision(name, int(index), verdict)


def _decided(run: Run, decisions: Sequence[Decision]) -> Iterator[tuple[int, CheckRow]]:
    """Each new check, with its candidate's place."""
    finder, places, verdicts = CandidateFinder(run), dict[Decision, int](), dict[int, str | None]()
    for decision in decisions:
        name, index = decision.problem_id, decision.index
        row = Row({"problem_id": name, "index": index}, f"{name}:{index}")
        if (place := finder.find(row)) is None:
            raise row.error("this problem was dropped")
        places[decision] = place
    answers = equal_answers(run, np.array(list(places.values()), np.int64)) if places else []
    answer_at = {one.place: (one, answer) for answer in answers for one in answer.checks}
    for decision, place in places.items():
        (named, answer), verdict = answer_at[place], decision.verdict
        where = f"{decision.problem_id}:{decision.index}"
        if decision.seen not in (None, what_is_seen(named)):
            raise InputError(f"{where}: its text or its reference has changed since it was shown")
        if verdicts.setdefault(answer.checks[0].place, verdict) != verdict:
            raise InputError(f"{where}: an equal answer was given another verdict")
        for one in answer.checks:
            if verdict:
                yield one.place, one.overridden(verdict, on_answer=True)
            elif one.by_user:
                yield one.place, one.withdrawn()


def _counted(run: Run, checks: Mapping[int, CheckRow]) -> Corrected:
    done = Corrected(str(run.path))
    before = run.outcomes()["verdict"].take(list(checks)).to_pylist() if checks else []
    for old, new in zip(before, checks.values(), strict=True):
        if new.get("decided_by") == "user":
            done.labels += 1
            done.changed += new["verdict"] != old
        else:
            done.withdrawn += 1
            done.unchecked += not new["text_hash"] or new["checker"] != run.manifest.checker
    return done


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


def _labelled(run: Run, rows: Iterable[Row]) -> Iterator[tuple[int, CheckRow]]:
    """Each new check, with its candidate's place."""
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
            "no label applies to %s: each one names another run in its `run` column, or a "
            "dropped problem",
            run.path,
        )
    elif unlabelled and not verdicts:
        raise unlabelled.error(f"no row has true or false under correct; {listing(unlabelled)}")
    for one in stored_checks(run, np.array(list(verdicts), np.int64)):
        yield one.place, one.overridden(verdicts[one.place], on_answer=False)


def _label(row: Row) -> bool | None:
    """In a table that winnow wrote, `verdict` is winnow's own, and may be out of date."""
    ours = find(row, ["decided_by"]) is not None
    return read_truth(row, find(row, ["correct"] if ours else ["correct", "verdict"]))

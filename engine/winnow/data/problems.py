"""Rows as problems."""

import datetime
import logging
import os
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from winnow.answers import final_answer
from winnow.config.data import DataConfig
from winnow.data import columns
from winnow.data.cells import as_json, as_text, is_blank, is_missing
from winnow.data.columns import Column, cell, find, folded, label
from winnow.data.messages import read_conversation
from winnow.data.row import Row
from winnow.data.sources import read_rows
from winnow.errors import InputError
from winnow.records import Message, Problem, digest

log = logging.getLogger(__name__)

_SYSTEM = ("system", "system_prompt")
_SHEET_ERROR = re.compile(r"#(DIV/0!|NAME\?|NULL!|NUM!|REF!|VALUE!|SPILL!)")
_COMMA_NUMBER = re.compile(r"[-+−]?(\d+,\d+|[1-9]\d{0,2}(\.\d{3})+(,\d+)?)\s?%?")
_LIST_OR_DECIMAL = re.compile(r"[-+−]?[\d.]+,(?!\d{3}$)\d+")
_POINT_DECIMAL = re.compile(r"-?\d*\.(?!\d{3}$)\d+")
_PADDED_NUMBER = re.compile(r"(-?)0*(\d+)(?:\.0*)?")
# What JSON makes of \frac, \boxed, \times and others when their backslash is not doubled.
_EATEN_BACKSLASH = re.compile("\frac|\boxed|\begin|\binom|\times|\text{|\theta|\right")


@dataclass(frozen=True, slots=True)
class ProblemColumns:
    id: Column | None
    problem: Column
    reference: Column | None
    system: Column | None

    @classmethod
    def of(
        cls,
        row: Row,
        config: DataConfig,
        taken: Collection[Column | None] = (),
        ids: Sequence[str] = columns.ID,
        systems: Sequence[str] = _SYSTEM,  # beside candidates, "system" often names their model
    ) -> "ProblemColumns":
        def choose(setting: str, usual: Sequence[str], *others: Column | None) -> Column | None:
            name = getattr(config, setting)
            return columns.named(row, name, setting) if name else find(row, usual, others)

        problem = choose("problem_column", columns.PROBLEM, *taken)
        if problem is None:
            raise row.error(
                "no column of problems (problem, question, prompt or messages); "
                f"{columns.listing(row)}. Name one with --problem-column"
            )
        reference = choose("reference_column", columns.REFERENCE, problem, *taken)
        return cls(choose("id_column", ids), problem, reference, choose("system_column", systems))

    def __str__(self) -> str:
        ids = label(self.id) if self.id else "a hash"
        system = f", system prompt: {label(self.system)}" if self.system else ""
        return (
            f"problem: {label(self.problem)}, reference: {label(self.reference)}, id: {ids}{system}"
        )


def read_problems(
    source: str | os.PathLike[str], config: DataConfig | None = None
) -> Iterator[Problem]:
    """Stream a source's problems. The first bad row raises InputError."""
    config = config or DataConfig()
    return problems_in(read_rows(source, config.encoding), str(source), config)


def problems_in(rows: Iterable[Row], source: str, config: DataConfig) -> Iterator[Problem]:
    layouts: dict[tuple[str, ...], ProblemColumns] = {}
    seen: dict[str, str] = {}  # id -> where; no location is kept for a hash, which cannot clash
    repeats, unreferenced, garbled, commas = Tally(), Tally(), Tally(), Tally()
    # A comma in a file with semicolons is judged at the end, by the file's other references.
    reading = replace(config, decimal_comma=bool(config.decimal_comma))
    doubt, has_points = None, False
    for row in rows:
        if (keys := tuple(row.values)) not in layouts:
            layout = ProblemColumns.of(row, config)
            if layout not in layouts.values():
                log.info("%s: taking %s", row.where if layouts else source, layout)
            layouts[keys] = layout
        layout = layouts[keys]
        problem = to_problem(row, layout, reading)
        has_id = not is_blank(cell(row, layout.id))
        if problem.id in seen:
            if has_id:
                raise row.error(
                    f"the id {problem.id!r} is repeated (first at {seen[problem.id]}). "
                    "Name another column with --id-column, or use --id-column none"
                )
            repeats.add(row)
            continue
        seen[problem.id] = row.where if has_id else ""
        if problem.reference is None:
            unreferenced.add(row)
        elif row.separator is not None and _LIST_OR_DECIMAL.fullmatch(problem.reference):
            commas.add(row)
        if row.separator == ";" and config.decimal_comma is None and problem.reference:
            doubt = doubt or _comma_doubt(row, problem.reference)
            has_points = has_points or bool(_POINT_DECIMAL.fullmatch(problem.reference))
        if _EATEN_BACKSLASH.search(f"{problem.text} {problem.reference}"):
            garbled.add(row)
        yield problem
        if len(seen) == config.limit:
            break
    if not seen:
        raise InputError(f"{source}: no problems")
    if doubt and not has_points:
        raise doubt
    repeats.tell(logging.INFO, "exact repeats merged")
    garbled.tell(logging.WARNING, r"problems whose LaTeX lost a backslash (JSON needs \\frac)")
    if config.decimal_comma is None:
        commas.tell(logging.WARNING, "references like 2,5 taken as lists (see --decimal-comma)")
    if any(layout.reference for layout in layouts.values()):
        unreferenced.tell(logging.WARNING, "problems with no reference, which get no verdicts")


class Tally:
    """Rows of one sort, for a single notice at the end."""

    def __init__(self) -> None:
        self._count, self._first = 0, ""

    def add(self, row: Row) -> None:
        self._count += 1
        self._first = self._first or row.where

    def tell(self, level: int, what: str) -> None:
        if self._count:
            log.log(level, "%s: %d (first at %s)", what, self._count, self._first)


def to_problem(
    row: Row,
    layout: ProblemColumns,
    config: DataConfig,
    used: Collection[Column | None] = (),
    *,
    reply_is_solution: bool = True,
) -> Problem:
    """`used` are further columns that are not to be carried along."""
    value = cell(row, layout.problem)
    chat = read_conversation(row, value)
    text = chat.problem if chat else _text(row, layout.problem, value)
    if text is None or not text.strip():
        raise row.error(f"the problem ({label(layout.problem)}) is empty")
    history = chat.history if chat else ()
    system = _text(row, layout.system, cell(row, layout.system))
    if system and not any(turn.role == "system" for turn in history):
        history = Message("system", system), *history
    reply = chat.reply if chat and reply_is_solution else None

    written = read_reference(row, layout.reference, config)
    if layout.reference is None and config.reference_column is None:
        written = (reply or "").strip() or None
    reference = written and (final_answer(written) or written)

    dropped = {layout.id, layout.problem, *used}
    if layout.reference and written == reference and folded(layout.reference[0]) != "solution":
        dropped.add(layout.reference)  # a worked solution stays, for hints and for training
    extra = {key: as_json(item) for key, item in row.values.items() if (key,) not in dropped}
    if reply:
        extra.setdefault("solution", reply)

    given = (_text(row, layout.id, cell(row, layout.id)) or "").strip()
    problem = Problem(given, text, reference, extra, history)
    return problem if given else replace(problem, id=content_id(problem))


def content_id(problem: Problem) -> str:
    """The id of a problem that has none. Runs resume by it, so it must never change."""
    reference = problem.reference or ""
    if padded := _PADDED_NUMBER.fullmatch(reference):
        reference = padded[1] + padded[2]  # so that 025, 25.0 and 25 are one problem
    turns = (part for turn in problem.history for part in (turn.role, turn.content))
    text = unicodedata.normalize("NFC", problem.text).replace("\r\n", "\n").strip()
    return digest(text, reference, *turns)


def system_of(extra: Mapping[str, Any]) -> str:
    """The system column among a problem's other columns."""
    row = Row(dict(extra), "")
    value = cell(row, find(row, _SYSTEM))
    return "" if is_blank(value) else as_text(value) or ""


def without_system_column(problem: Problem) -> Problem | None:
    """The problem as winnow 0.1 stored it, which ignored that column. None if it has none."""
    if not problem.history or problem.history[0] != Message("system", system_of(problem.extra)):
        return None
    bare = replace(problem, history=problem.history[1:])
    return replace(bare, id=content_id(bare)) if problem.id == content_id(problem) else bare


def worked_solution(problem: Problem) -> str | None:
    """The reference's whole working, if the problem came with it."""
    row = Row(dict(problem.extra), problem.id)
    if isinstance(solution := cell(row, find(row, ["solution"])), str) and solution.strip():
        return solution
    texts = (cell(row, find(row, [name])) for name in columns.REFERENCE)
    return next((t for t in texts if isinstance(t, str) and final_answer(t)), None)


def _text(row: Row, column: Column | None, value: Any) -> str | None:
    if is_blank(value):
        return None
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        raise row.error(
            f"{label(column)} holds a date or time ({value}), as spreadsheets make of 3/4 or "
            "1:2. Format the column as text and enter it again"
        )
    text = as_text(value)
    if text is None:
        inside = f"; name a part of it, as in {'.'.join([*(column or ()), 'KEY'])}"
        kind = f"an object{inside}" if isinstance(value, dict) else f"a {type(value).__name__}"
        raise row.error(f"{label(column)} must be text or a number, not {kind}")
    if _SHEET_ERROR.fullmatch(text):
        raise row.error(f"{label(column)} holds the spreadsheet error {text}")
    return text


def read_reference(row: Row, column: Column | None, config: DataConfig) -> str | None:
    """The cell as text, before any marked answer is taken from it."""
    value = cell(row, column)
    if isinstance(value, list):
        if len(value) > 1:
            raise row.error(
                f"{label(column)} lists {len(value)} references, which may be alternatives or "
                "parts of one answer. Write one reference, or name another --reference-column"
            )
        value = value[0] if value else None
    text = (_text(row, column, value) or "").strip()
    if isinstance(value, str) and _COMMA_NUMBER.fullmatch(text):
        if config.decimal_comma:
            return text.replace(".", "").replace(",", ".")
        if config.decimal_comma is None and (doubt := _comma_doubt(row, text)):
            raise doubt
    return None if is_missing(text) else text


def _comma_doubt(row: Row, reference: str) -> InputError | None:
    """Spreadsheets split cells by semicolons in the countries where 0,5 is a half."""
    if row.separator != ";" or "," not in reference or not _COMMA_NUMBER.fullmatch(reference):
        return None
    return row.error(
        f"in a file with semicolons, the comma in {reference!r} may be a decimal point. "
        "Say which with --decimal-comma or --no-decimal-comma"
    )

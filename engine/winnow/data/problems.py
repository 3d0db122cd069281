"""Rows as problems."""

import json
import logging
import os
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from itertools import islice

from winnow.answers import final_answer
from winnow.config.data import DataConfig
from winnow.data import columns
from winnow.data.cells import as_json, is_blank
from winnow.data.columns import Column, cell, find, folded, label, text_of
from winnow.data.layout import ProblemColumns, find_layout
from winnow.data.messages import read_conversation
from winnow.data.notices import RowNotice
from winnow.data.posing import needs_image, posed
from winnow.data.references import is_proof, read_reference, reference_cell, with_scale
from winnow.data.row import Row, Scanned
from winnow.data.source_columns import SourceColumns
from winnow.data.sources import scan_rows
from winnow.data.stream import RowStream
from winnow.errors import InputError
from winnow.records import Message, Problem, digest

log = logging.getLogger(__name__)

_HASH_ID = re.compile(r"(.*/)?[0-9a-f]{16}")
_PADDED_NUMBER = re.compile(r"(-?)0*(\d+)(?:\.0*)?")
# What JSON makes of \frac, \boxed, \times and others when their backslash is not doubled.
_EATEN_BACKSLASH = re.compile("\frac|\boxed|\begin|\binom|\times|\text{|\theta|\right")
_LETTERS, _OPTION_LABEL = frozenset("ABCDEabcde"), re.compile(r"(?<![A-Za-z])[Bb]\s?[)）.:．、}]")
_BY_CHANCE, _MOSTLY = 0.02, 0.5  # shares of a file's problems; large sets have a few true repeats
_NAMED_LEFT_OUT = 200  # so many rows that were left out are each named in the notice


def read_problems(
    source: str | os.PathLike[str],
    config: DataConfig | None = None,
    learnt: SourceColumns | None = None,
) -> Iterator[Problem]:
    """Stream a source's problems. A bad row raises InputError, unless it may be skipped.

    `learnt` is given the source's columns as they are read.
    """
    config = config or DataConfig()
    return problems_in(scan_rows(source, config.encoding), str(source), config, learnt)


def problems_in(
    rows: Iterable[Scanned], source: str, config: DataConfig, learnt: SourceColumns | None = None
) -> Iterator[Problem]:
    with RowStream(rows, config.skip_bad_rows) as stream:
        reader = _Reader(stream, source, config, learnt or SourceColumns())
        yield from islice(stream.each(reader.read, stream), config.limit)
    reader.finish()


class _Reader:
    """Turns each row into a problem, and keeps what the closing notices need."""

    def __init__(
        self, stream: RowStream, source: str, config: DataConfig, learnt: SourceColumns
    ) -> None:
        self._stream, self._source, self._config, self._learnt = stream, source, config, learnt
        self._layouts: dict[tuple[str, ...], ProblemColumns] = {}
        self._told: set[ProblemColumns] = set()
        self.seen: dict[str, str] = {}  # id -> where; none is kept for a hash, which cannot clash
        self._repeats, self._notices = RowNotice(), ProblemNotices(config)

    def read(self, row: Row) -> Problem | None:
        """None for a row that is left out."""
        row = unwrapped(row, self._config)
        layout = self._layout(row)
        if self._notices.leaves_out(row, layout):
            return None
        problem = to_problem(row, layout, self._config)
        has_id = not is_blank(cell(row, layout.id))
        if problem.id in self.seen:
            if has_id:
                raise row.error(
                    f"the id {problem.id!r} is repeated (first at {self.seen[problem.id]}). "
                    "Name another column with --id-column, or use --id-column none"
                )
            self._repeats.add(row)
            return None
        self.seen[problem.id] = row.where if has_id else ""
        self._notices.note(row, layout, problem)
        return problem

    def _layout(self, row: Row) -> ProblemColumns:
        if (layout := self._layouts.get(keys := tuple(row.values))) is None:
            layout = self._layouts[keys] = find_layout(row, self._config, self._stream)
            self._learnt.learn(row, layout)
            if layout not in self._told:
                log.info("%s: taking %s", row.where if self._told else self._source, layout)
                self._told.add(layout)
        return layout

    def finish(self) -> None:
        self._notices.tell()
        if not self.seen:
            raise InputError(f"{self._source}: no problems")
        self._repeats.tell(logging.INFO, "exact repeats merged")


class ProblemNotices:
    """What every command says of a file's problems once it has read them."""

    def __init__(self, config: DataConfig) -> None:
        self._config, self._count, self._has_references = config, 0, False
        self._garbled, self._lists = RowNotice(), RowNotice()
        # Signs of a column that belongs to the problem and was not joined to it.
        self._texts: set[int] = set()
        self._same_text, self._no_options = RowNotice(), RowNotice()
        self._unreferenced, self._pictured = RowNotice(named=20), RowNotice(_NAMED_LEFT_OUT)

    def leaves_out(self, row: Row, layout: ProblemColumns) -> bool:
        if pictured := needs_image(row, layout):
            self._pictured.add(row)
        return pictured

    def note(self, row: Row, layout: ProblemColumns, problem: Problem) -> None:
        """Call it once for each problem."""
        self._count += 1
        self._has_references |= layout.reference is not None
        if _EATEN_BACKSLASH.search(f"{problem.text} {problem.reference}"):
            self._garbled.add(row)
        if problem.reference is None:
            self._unreferenced.add(row)
            return
        if "; " in problem.reference and _is_list(row, layout):
            self._lists.add(row)
        if (text := hash((problem.text, problem.history))) in self._texts:
            self._same_text.add(row)
        self._texts.add(text)
        if problem.reference in _LETTERS and not _OPTION_LABEL.search(problem.text):
            self._no_options.add(row)

    def tell(self) -> None:
        pictures = "problems left out, as they need a picture (--image-column none keeps them)"
        self._pictured.tell(logging.WARNING, pictures)
        if self._same_text.count > _BY_CHANCE * self._count:
            same = (
                "problems that repeat an earlier one's text, perhaps because their context is in "
                "another column (see --context-column)"
            )
            self._same_text.tell(logging.WARNING, same)
        if self._no_options.count > _MOSTLY * self._count:
            letters = (
                "problems that have a letter as reference but no options (see --options-column)"
            )
            self._no_options.tell(logging.WARNING, letters)
        garbled = r"problems whose LaTeX lost a backslash (JSON needs \\frac)"
        self._garbled.tell(logging.WARNING, garbled)
        if self._config.reference_list is None:
            lists = "lists taken as parts of one answer, all needed (see --reference-list)"
            self._lists.tell(logging.WARNING, lists)
        if self._has_references:
            unreferenced = "problems with a proof or no reference, which get no verdicts"
            self._unreferenced.tell(logging.WARNING, unreferenced)


def unwrapped(row: Row, config: DataConfig) -> Row:
    """A row such as {"Problem_1": {"question": ...}}, whose one key is its id."""
    if len(row.values) != 1 or config.problem_column:
        return row
    ((key, inner),) = row.values.items()
    wraps = isinstance(inner, dict) and any(map(columns.names_problems, inner))
    is_id = any(map(str.isdigit, key))
    return replace(row, values={"id": key} | inner) if wraps and is_id else row


def _is_list(row: Row, layout: ProblemColumns) -> bool:
    value = reference_cell(row, layout.reference)
    return isinstance(value, list) and len(value) > 1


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
    text = chat.problem if chat else text_of(row, layout.problem, value)
    if text is None or not text.strip():
        raise row.error(f"the problem ({label(layout.problem)}) is empty")
    history = chat.history if chat else ()
    system = text_of(row, layout.system, cell(row, layout.system))
    if system and not any(turn.role == "system" for turn in history):
        history = Message("system", system), *history
    reply = chat.reply if chat and reply_is_solution else None

    written = read_reference(row, layout, config, text)
    if layout.reference is None and config.reference_column is None:
        written = (reply or "").strip() or None
    reference = written and (final_answer(written) or written)
    if chat and layout.context and not config.context_column:  # its turns are its context
        layout = replace(layout, context=())
    if layout.context or layout.details or layout.options:
        text, reference = posed(row, layout, text, reference)

    dropped = {layout.id, layout.problem, *used}
    if layout.reference and written == reference and folded(layout.reference[0]) != "solution":
        dropped.add(layout.reference)  # a worked solution stays, for hints and for training
    extra = {key: as_json(item) for key, item in row.values.items() if (key,) not in dropped}
    if reply:
        extra.setdefault("solution", reply)

    name = (text_of(row, layout.id, cell(row, layout.id)) or "").strip()
    if not name:
        # Whether a list holds parts or alternatives is a judgement, which must not move an id.
        listed = reference_cell(row, layout.reference) if _is_list(row, layout) else None
        name = _content_id(text, json.dumps(as_json(listed)) if listed else reference, history)
    reference = reference_to_check(row, layout, text, written, reference)
    return Problem(name, text, reference, extra, history)


def reference_to_check(
    row: Row, layout: ProblemColumns, text: str, written: str | None, reference: str | None
) -> str | None:
    """The reference with its scale, or None for a proof. Neither may change a problem's id.

    `written` is the whole cell or reply that the reference came from.
    """
    if not written or not reference or written.lower() == "proof":
        return None
    is_solution = layout.reference is None or folded(layout.reference[-1]) == "solution"
    if is_solution and not layout.options and is_proof(text, written, final_answer(written)):
        return None
    return with_scale(row, layout, reference) if layout.unit else reference


def content_id(problem: Problem) -> str:
    """The id of a problem that has none. Runs resume by it, so it must never change."""
    return _content_id(problem.text, problem.reference, problem.history)


def has_hash_id(problem_id: str) -> bool:
    """Whether it is the id of a row that had none, perhaps after its benchmark's name."""
    return _HASH_ID.fullmatch(problem_id) is not None


def _content_id(text: str, reference: str | None, history: Iterable[Message]) -> str:
    reference = reference or ""
    if padded := _PADDED_NUMBER.fullmatch(reference):
        reference = padded[1] + padded[2]  # so that 025, 25.0 and 25 are one problem
    turns = (part for turn in history for part in (turn.role, turn.content))
    text = unicodedata.normalize("NFC", text).replace("\r\n", "\n").strip()
    return digest(text, reference, *turns)


def worked_solution(problem: Problem) -> str | None:
    """The reference's whole working, if the problem came with it."""
    row = Row(dict(problem.extra), problem.id)
    if isinstance(solution := cell(row, find(row, ["solution"])), str) and solution.strip():
        return solution
    texts = (cell(row, find(row, [name])) for name in columns.REFERENCE)
    return next((t for t in texts if isinstance(t, str) and final_answer(t)), None)

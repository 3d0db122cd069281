"""Rows as responses to check. They need a reference, but no problem and no id."""

import logging
from collections.abc import Iterator
from typing import NamedTuple

from winnow.config.checking import CheckFileConfig
from winnow.config.data import CandidatesConfig
from winnow.data.candidates import finish_reason_of
from winnow.data.cells import as_text
from winnow.data.columns import cell, listing
from winnow.data.layout import ProblemColumns, find_layout
from winnow.data.messages import read_messages
from winnow.data.posing import posed
from winnow.data.problems import reference_to_check
from winnow.data.references import read_reference
from winnow.data.responses import ResponseColumns
from winnow.data.row import Row
from winnow.data.sources import scan_rows
from winnow.data.stream import RowStream
from winnow.errors import InputError
from winnow.records import Group, Problem

log = logging.getLogger(__name__)

ADDED = ("extracted_answer", "verdict", "reason")  # the columns that a check adds to a row


class ToCheck(NamedTuple):
    row: Row
    group: Group
    is_list: bool  # the row holds a list of responses, so each added column is a list


def read_to_check(file: str, source: CheckFileConfig, *, own_checker: bool) -> Iterator[ToCheck]:
    """The user's own checker gets the whole row, and may do without a reference."""
    layouts: dict[tuple[str, ...], tuple[ProblemColumns, ResponseColumns]] = {}
    wanted = CandidatesConfig(response_column=source.response_column)

    def layout_of(row: Row) -> tuple[ProblemColumns, ResponseColumns]:
        first = next((responses for _, responses in layouts.values()), None)
        responses = ResponseColumns.of(row, source, wanted, first)
        problem = find_layout(row, source, stream, responses.taken, ids=(), needs_problem=False)
        if not (problem.reference or source.reference_column or own_checker):
            raise row.error(
                "no column of references (reference, ground_truth, answer and the like); "
                f"{listing(row)}. Name one with --reference-column"
            )
        if first is None:
            log.info("%s: taking %s, %s", file, problem.contents(), responses)
            if replaced := [name for name in ADDED if name in row.values]:
                log.info("%s: --out replaces the columns %s", file, ", ".join(replaced))
        return problem, responses

    def read(row: Row) -> ToCheck:
        if (keys := tuple(row.values)) not in layouts:
            layouts[keys] = layout_of(row)
        return _read(row, *layouts[keys], source, own_checker)

    with RowStream(scan_rows(file, source.encoding), source.skip_bad_rows) as stream:
        yield from stream.each(read, stream)
    if not layouts:
        raise InputError(f"{file}: no rows")


def _read(
    row: Row,
    columns: ProblemColumns,
    responses: ResponseColumns,
    source: CheckFileConfig,
    own_checker: bool,
) -> ToCheck:
    parts, value = responses.split(row), cell(row, columns.problem)
    asked = [turn.content for turn in read_messages(row, value) or () if turn.role == "user"]
    question = asked[-1] if asked else as_text(value) or ""
    written = read_reference(row, columns, source, question)
    text, reference = posed(row, columns, question, written)
    reference = reference_to_check(row, columns, text, written, reference)
    problem = Problem(row.where, text, reference, row.values if own_checker else {})
    cut_off = [finish_reason_of(part) != "stop" for part in parts]
    group = Group(problem, [part.values["text"] or "" for part in parts], cut_off)
    held = cell(row, responses.columns[0])
    is_list = isinstance(held, list) and responses.form == "text"
    is_list = is_list and not any(isinstance(item, dict) and "role" in item for item in held)
    return ToCheck(row, group, is_list or len(parts) != 1)

"""Records as rows of the run's tables, and back."""

import dataclasses
import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Any

import pyarrow as pa

from winnow.lists import holds_arrays, list_column
from winnow.records import (
    Candidate,
    Check,
    Failure,
    Hashes,
    Judgment,
    Message,
    Pick,
    Problem,
    Score,
    Subject,
    ToolCall,
    Turn,
)
from winnow.store.schemas import SCHEMAS

Row = tuple[Any, ...]

CANDIDATE_FIELDS = [
    field.name for field in dataclasses.fields(Candidate) if field.name != "top_logprobs"
]
_EXTRA, _TURNS = CANDIDATE_FIELDS.index("extra"), CANDIDATE_FIELDS.index("turns")
_COLUMNS_ENCODER = json.JSONEncoder(ensure_ascii=False, default=str)


def problem_row(problem: Problem) -> Row:
    history = [{"role": turn.role, "content": turn.content} for turn in problem.history]
    return problem.id, problem.text, problem.reference, history, columns_json(problem.extra)


def problems_from(rows: pa.Table) -> Iterator[Problem]:
    columns = rows.drop_columns("corrected_at").to_pydict().values()
    for name, text, reference, history, extra in zip(*columns, strict=True):
        turns = tuple([Message(**turn) for turn in history]) if history else ()
        yield Problem(name, text, reference, {} if extra == "{}" else json.loads(extra), turns)


def candidate_row(c: Candidate, hashes: Hashes, model: str | None, max_tokens: int | None) -> Row:
    """`model` and `max_tokens` are the run's, for a candidate that does not give its own."""
    return (
        *(c.problem_id, c.index, c.text, c.finish_reason, c.tokens, c.reasoning),
        *(c.prompt_tokens, c.token_ids, c.logprobs, *hashes),
        c.model or model,
        columns_json(c.extra) if c.extra else None,
        list(map(_turn_row, c.turns)) if c.turns else None,
        c.origin,
        (c.token_limit or max_tokens) if c.finish_reason == "length" else None,
        c.thinking_format,
        *(None, None),  # corrected_at and first_index
        c.top_logprobs,
    )


def candidate_from(row: Row) -> Candidate:
    """`row` has the columns CANDIDATE_FIELDS."""
    values = list(row)
    values[_EXTRA] = json.loads(row[_EXTRA]) if row[_EXTRA] else {}
    values[_TURNS] = tuple(map(turn_from, row[_TURNS] or ()))
    return Candidate(*values)


def _turn_row(turn: Turn) -> dict[str, Any]:
    return {name: value for name, value in dataclasses.asdict(turn).items() if name != "verbatim"}


def turn_from(values: dict[str, Any]) -> Turn:
    calls = tuple(ToolCall(**call) for call in values["tool_calls"])
    fields: dict[str, Any] = values | {"tool_calls": calls}
    return Turn(**fields)


def label_row(subject: Subject, maker: str, label: Check | Score | Judgment | Pick) -> Row:
    if isinstance(label, Check):
        return check_row(subject, maker, label, label.decided_by)
    if isinstance(label, Score):
        details = label.distribution, label.grade_mass, label.steps, label.critique
        return *subject, maker, label.value, *details, label.tokens, label.truncated
    if isinstance(label, Pick):  # the reply and its cost go with the chosen sample
        picked = label.index == subject[1]
        reply, read, wrote = label.reply, label.prompt_tokens, label.completion_tokens
        if not picked:
            reply, read, wrote = None, 0, 0
        return *subject, maker, None, reply, None, read, wrote, picked, label.among
    ratings = [{"dimension": name, "score": score} for name, score in label.ratings.items()]
    usage = label.prompt_tokens, label.completion_tokens
    return *subject, maker, label.score, label.reply, ratings, *usage


def check_row(
    subject: Subject, checker: str, check: Check, decided_by: str, verifier: str | None = None
) -> Row:
    return (
        *(*subject, checker, check.verdict, check.answer, check.reason, check.answer_key),
        *(decided_by, verifier, check.reference, check.columns),
    )


def check_from(row: Mapping[str, Any]) -> Check:
    values = {field.name: row[field.name] for field in dataclasses.fields(Check)}
    values["columns"] = None if row["columns"] is None else tuple(row["columns"])
    return Check(**values)


def failure_row(subject: Subject, stage: str, maker: str, failure: Failure) -> Row:
    return *subject, stage, maker, failure.kind, failure.message, failure.reply


def tombstone(table: str, problem_id: str, index: int, maker: str | None = None) -> Row:
    """A row with no text hash. It ends the earlier rows of its key, by `maker` or else by anyone.

    A table of labels has its maker in the fourth column.
    """
    return problem_id, index, None, maker, *[None] * (len(SCHEMAS[table]) - 4)


def to_batch(table: str, rows: Sequence[Row]) -> pa.RecordBatch:
    """The last columns, which only corrections and merges fill, may be left out."""
    schema = SCHEMAS[table]
    columns = zip_longest(zip_longest(*rows), schema.types, fillvalue=[None] * len(rows))
    return pa.record_batch([_to_array(values, kind) for values, kind in columns], schema=schema)


def _to_array(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    if pa.types.is_large_list(kind) and holds_arrays(values):
        return list_column(values)
    try:
        return pa.array(values, kind)
    except UnicodeEncodeError:  # JSON can carry half a surrogate pair, and UTF-8 cannot
        return pa.array(encodable(values), kind)


def encodable(value: Any) -> Any:
    """With a question mark for each half of a surrogate pair."""
    if isinstance(value, list | tuple):
        return [encodable(item) for item in value]
    if isinstance(value, dict):
        return {encodable(key): encodable(item) for key, item in value.items()}
    return value.encode(errors="replace").decode() if isinstance(value, str) else value


def columns_json(columns: Mapping[str, Any]) -> str:
    return _COLUMNS_ENCODER.encode(dict(columns)) if columns else "{}"

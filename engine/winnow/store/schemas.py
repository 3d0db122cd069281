"""The tables of a run, and the way between their rows and the records."""

import json
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from winnow.records import (
    Candidate,
    Check,
    Failure,
    Hashes,
    Judgment,
    Message,
    Problem,
    Score,
    Subject,
)

_TEXT = pa.large_string()  # a whole table of it may pass 2 GiB
_KEY = [("problem_id", pa.string()), ("index", pa.int32())]
_SUBJECT = [*_KEY, ("text_hash", pa.string())]

# A later release may add columns, which read as null in older files. None may change or go.
SCHEMAS = {
    "problems": pa.schema(
        [
            ("problem_id", pa.string()),
            ("problem", _TEXT),
            ("reference", _TEXT),
            ("history", pa.list_(pa.struct([("role", pa.string()), ("content", pa.string())]))),
            ("extra", _TEXT),  # a JSON object: rows of one file need not agree on types
        ]
    ),
    "candidates": pa.schema(
        [
            *_KEY,
            ("text", _TEXT),
            ("finish_reason", pa.string()),
            ("tokens", pa.int32()),
            ("reasoning", _TEXT),
            ("prompt_tokens", pa.int32()),
            ("token_ids", pa.large_list(pa.int32())),
            ("logprobs", pa.large_list(pa.float32())),
            ("text_hash", pa.string()),
            ("solution_hash", pa.string()),
        ]
    ),
    "checks": pa.schema(
        [
            *_SUBJECT,
            ("checker", pa.string()),
            ("verdict", pa.string()),
            ("answer", pa.string()),
            ("reason", pa.string()),
            ("answer_key", pa.string()),
        ]
    ),
    "scores": pa.schema(
        [
            *_SUBJECT,
            ("scorer", pa.string()),
            ("score", pa.float64()),
            ("distribution", pa.list_(pa.float32())),
            ("grade_mass", pa.float32()),
            ("steps", pa.list_(pa.float64())),
            ("critique", _TEXT),
            ("tokens", pa.int32()),
            ("truncated", pa.bool_()),
        ]
    ),
    "judgments": pa.schema(
        [
            *_SUBJECT,
            ("judge", pa.string()),
            ("score", pa.float64()),
            ("reply", _TEXT),
            ("ratings", pa.list_(pa.struct([("dimension", pa.string()), ("score", pa.float64())]))),
            ("prompt_tokens", pa.int32()),
            ("completion_tokens", pa.int32()),
        ]
    ),
    "failures": pa.schema(
        [
            *_SUBJECT,
            ("stage", pa.string()),
            ("maker", pa.string()),
            ("kind", pa.string()),
            ("message", pa.string()),
            ("reply", _TEXT),
        ]
    ),
}

# For each stage that labels candidates: its table, and the column that says who made a row.
LABELS = {
    "check": ("checks", "checker"),
    "score": ("scores", "scorer"),
    "judge": ("judgments", "judge"),
}
MAKER_COLUMN = dict(LABELS.values())
CANDIDATE_FIELDS = SCHEMAS["candidates"].names[:-2]  # in the order of Candidate's own

Row = tuple[Any, ...]


def problem_row(problem: Problem) -> Row:
    history = [{"role": turn.role, "content": turn.content} for turn in problem.history]
    extra = json.dumps(dict(problem.extra), ensure_ascii=False, default=str)
    return problem.id, problem.text, problem.reference, history, extra


def problem_from(row: dict[str, Any]) -> Problem:
    history = tuple(Message(**turn) for turn in row["history"])
    extra = json.loads(row["extra"])
    return Problem(row["problem_id"], row["problem"], row["reference"], extra, history)


def candidate_row(c: Candidate, hashes: Hashes) -> Row:
    return (
        *(c.problem_id, c.index, c.text, c.finish_reason, c.tokens, c.reasoning),
        *(c.prompt_tokens, c.token_ids, c.logprobs, *hashes),
    )


def label_row(subject: Subject, maker: str, label: Check | Score | Judgment) -> Row:
    if isinstance(label, Check):
        return *subject, maker, label.verdict, label.answer, label.reason, label.answer_key
    if isinstance(label, Score):
        details = label.distribution, label.grade_mass, label.steps, label.critique
        return *subject, maker, label.value, *details, label.tokens, label.truncated
    ratings = [{"dimension": name, "score": score} for name, score in label.ratings.items()]
    usage = label.prompt_tokens, label.completion_tokens
    return *subject, maker, label.score, label.reply, ratings, *usage


def failure_row(subject: Subject, stage: str, maker: str, failure: Failure) -> Row:
    return *subject, stage, maker, failure.kind, failure.message, failure.reply


def to_batch(table: str, rows: Sequence[Row]) -> pa.RecordBatch:
    schema = SCHEMAS[table]
    columns = zip(zip(*rows, strict=True), schema.types, strict=True)
    return pa.record_batch([_to_array(values, kind) for values, kind in columns], schema=schema)


def _to_array(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    try:
        return pa.array(values, kind)
    except UnicodeEncodeError:  # JSON can carry half a surrogate pair, and UTF-8 cannot
        return pa.array([_encodable(value) for value in values], kind)


def _encodable(value: Any) -> Any:
    if isinstance(value, list):
        return [{key: _encodable(part) for key, part in item.items()} for item in value]
    return value.encode(errors="replace").decode() if isinstance(value, str) else value


def conform(rows: pa.Table, table: str, columns: Sequence[str]) -> pa.Table:
    """These columns of `rows`, null where the file is older than the column."""
    schema = pa.schema([SCHEMAS[table].field(name) for name in columns])
    held = rows.column_names
    arrays = [rows[f.name] if f.name in held else pa.nulls(rows.num_rows, f.type) for f in schema]
    return pa.table(arrays, schema=schema)
